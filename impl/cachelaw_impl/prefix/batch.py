"""Requests that decode in step with each other."""

from array import array
from collections import deque
from collections.abc import Hashable
from itertools import repeat

import numpy as np

from cachelaw_impl.prefix.allocation import Allocation, new
from cachelaw_impl.prefix.indices import INT32
from cachelaw_impl.prefix.request import Request


class Phase:
    """The requests whose last blocks are full at the same steps."""

    __slots__ = ("columns", "names", "requests", "tables", "texts", "told")

    def __init__(self, columns: list[int], names: list[Hashable], requests: list[Request]) -> None:
        self.columns = np.array(columns)  # Where they stand in the batch.
        self.names = [names[column] for column in columns]
        self.requests = [requests[column] for column in columns]
        self.tables = [request.tables[0] for request in self.requests]
        self.texts = [request.tokens for request in self.requests]
        self.told = 0  # How many steps have reached the texts.

    def give(self, blocks: "array[int]") -> dict[Hashable, Allocation]:
        """Lengthen each table by one of the blocks."""
        deque(map(array.append, self.tables, blocks), 0)
        fields = zip(repeat(0), zip(zip(blocks)))
        return dict(zip(self.names, map(new, repeat(Allocation), fields), strict=True))


class DecodeBatch:
    """Knows in advance at which step each request meets a block boundary, and keeps the tokens
    until then, so that a step does no work for the others.

    Each request has one table with no block to spare. Call `end` before any other change to one.
    """

    def __init__(self, names: list[Hashable], requests: list[Request], block_size: int) -> None:
        self.names = names
        self._block_size, self._steps = block_size, 0
        self._recent: deque[array[int]] = deque(maxlen=block_size)
        columns: dict[int, list[int]] = {}
        for column, request in enumerate(requests):
            columns.setdefault(-len(request.tokens) % block_size, []).append(column)
            request.quiet = 0  # So that a single `append` notices the batch, and ends it.
        self._phases = {steps: Phase(each, names, requests) for steps, each in columns.items()}
        self.full = self._phases.get(0)
        """Those whose last token fills a block, if any."""

    def append(self, tokens: "array[int]") -> None:
        self._recent.append(tokens)
        self._steps += 1
        self.full = self._phases.get(self._steps % self._block_size)
        if self.full:
            self._tell(self.full)

    def end(self) -> None:
        for phase in self._phases.values():
            self._tell(phase)

    def _tell(self, phase: Phase) -> None:
        if count := self._steps - phase.told:
            steps = np.frombuffer(b"".join(self._recent), INT32).reshape(-1, len(self.names))
            rows = steps[-count:].T.take(phase.columns, 0).view(f"V{4 * count}")
            deque(map(array.frombytes, phase.texts, rows.ravel().tolist()), 0)
            phase.told = self._steps
