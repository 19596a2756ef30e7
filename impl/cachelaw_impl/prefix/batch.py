"""Requests that decode in step with each other."""

from array import array
from collections import defaultdict, deque
from collections.abc import Hashable

from cachelaw_impl.prefix.request import Request


class DecodeBatch:
    """Knows in advance at which step each request meets a block boundary, so that a step does
    Python work only for those that do. Any other change to one of the requests makes it invalid."""

    def __init__(self, names: list[Hashable], requests: list[Request], block_size: int) -> None:
        self.names = names
        self._block_size, self._steps = block_size, 0
        self._texts = [request.tokens for request in requests]
        self._full_at: defaultdict[int, dict[Request, Hashable]] = defaultdict(dict)
        for name, request in zip(names, requests, strict=True):
            self._full_at[-len(request.tokens) % block_size][request] = name
            request.quiet = 0  # So that a single `append` notices the batch, and ends it.

    def at_boundary(self) -> dict[Request, Hashable]:
        """The requests whose last token fills a block, with their names."""
        return self._full_at[self._steps % self._block_size]

    def append(self, tokens: "array[int]") -> None:
        deque(map(array.append, self._texts, tokens), 0)
        self._steps += 1
