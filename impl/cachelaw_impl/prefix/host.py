"""The index of the host tier: which evicted prefixes live on in host memory, and in which slot."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from cachelaw_impl.policy import Policy
from cachelaw_impl.prefix.request import Request


class Transfer(NamedTuple):
    """A copy of one block to a slot in host memory, or back."""

    to_host: bool
    block: int
    slot: int


class HostTier:
    """Blocks are named by a SHA-256 chain, so that a policy meets a prefix again under its old key.

    That is Python work for each block, which is small beside copying one. A block that comes back
    keeps its slot, so evicting it again copies nothing.
    """

    def __init__(self, policy: Policy[bytes], block_size: int) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"host must be a policy such as Lru(capacity), not {policy!r}")
        if len(policy) or policy.on_evict is not None:
            raise ValueError("the host policy must be new: empty, and without an on_evict")
        self._policy, self._block_size = policy, block_size
        self._names: dict[int, bytes] = {}  # Of the cached device blocks.
        slots: dict[bytes, int] = {}
        spare: list[int] = []
        self._slots, self._spare = slots, spare
        policy.on_evict = lambda name: spare.append(slots.pop(name))  # No cycle through self.
        self.transfers: list[Transfer] = []

    def name(self, request: Request, start: int, end: int) -> None:
        table = request.table
        self._names.update(
            zip(table[start:end], self._chain(request, table, start, end), strict=True)
        )

    def match(self, request: Request, hit: "array[int]", limit: int) -> list[bytes]:
        """The names of the blocks in host memory that carry on from a hit on the device."""
        return list(takewhile(self._slots.__contains__, self._chain(request, hit, len(hit), limit)))

    def exchange(self, evicted: Iterable[int], wanted: list[bytes], targets: "array[int]") -> None:
        """Save the evicted blocks, and then load the wanted ones into the first of the targets."""
        for name in wanted:
            self._policy.pin(name)
        for block in evicted:
            name = self._names.pop(block)
            if not self._policy.access(name) and name in self._policy:
                self._slots[name] = self._spare.pop() if self._spare else len(self._slots)
                self.transfers.append(Transfer(True, block, self._slots[name]))
        for name, block in zip(wanted, targets, strict=False):
            self.transfers.append(Transfer(False, block, self._slots[name]))
        for name in reversed(wanted):  # The deepest is the least useful, so it is used first.
            self._policy.unpin(name)
            self._policy.access(name)

    def clear(self) -> None:
        for name in self._slots:
            self._policy.remove(name)
        for table in (self._names, self._slots, self._spare):
            table.clear()

    def _chain(
        self, request: Request, table: "array[int]", start: int, end: int
    ) -> Iterator[bytes]:
        name, size = self._names[table[start - 1]] if start else bytes(32), self._block_size
        for index in range(start, end):
            tokens = request.tokens[index * size : (index + 1) * size].tobytes()
            name = hashlib.sha256(name + tokens + request.marks.get(index, b"")).digest()
            yield name
