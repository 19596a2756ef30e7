"""Requests that decode in step with each other."""

from array import array
from collections import deque
from collections.abc import Hashable
from itertools import repeat

from cachelaw_impl.prefix.allocation import Allocation, new
from cachelaw_impl.prefix.request import Request


class Phase:
    """The requests whose last blocks are full at the same steps."""

    __slots__ = ("names", "requests", "tables")

    def __init__(self) -> None:
        self.names: list[Hashable] = []
        self.requests: dict[Request, None] = {}
        self.tables: list[array[int]] = []

    def give(self, blocks: "array[int]") -> dict[Hashable, Allocation]:
        """Lengthen each table by one of the blocks."""
        deque(map(array.append, self.tables, blocks), 0)
        fields = zip(repeat(0), zip(zip(blocks)))
        return dict(zip(self.names, map(new, repeat(Allocation), fields), strict=True))


class DecodeBatch:
    """Knows in advance at which step each request meets a block boundary, so that a step runs no
    Python for any request. Each has one table with no block to spare, and any other change to one
    of them makes the batch invalid."""

    def __init__(self, names: list[Hashable], requests: list[Request], block_size: int) -> None:
        self.names = names
        self._block_size, self._steps = block_size, 0
        self._texts = [request.tokens for request in requests]
        self._phases: dict[int, Phase] = {}
        for name, request in zip(names, requests, strict=True):
            if not (phase := self._phases.get(steps := -len(request.tokens) % block_size)):
                phase = self._phases[steps] = Phase()
            phase.names.append(name)
            phase.requests[request] = None
            phase.tables.append(request.tables[0])
            request.quiet = 0  # So that a single `append` notices the batch, and ends it.
        self.full = self._phases.get(0)
        """Those whose last token fills a block, if any."""

    def append(self, tokens: "array[int]") -> None:
        deque(map(array.append, self._texts, tokens), 0)
        self._steps += 1
        self.full = self._phases.get(self._steps % self._block_size)
