"""The index of the host tier: which evicted prefixes live on in host memory, and in which slot."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

from cachelaw_impl.policy import Policy
from cachelaw_impl.prefix.groups import Group
from cachelaw_impl.prefix.request import Request

ON_HOST = -1
"""Stands in a table for a block that has yet to be loaded."""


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

    def __init__(self, policy: Policy[bytes], lookahead: int) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"host must be a policy such as Lru(capacity), not {policy!r}")
        if len(policy) or policy.on_evict is not None:
            raise ValueError("the host policy must be new: empty, and without an on_evict")
        self._policy, self._lookahead = policy, lookahead
        self._names: dict[int, bytes] = {}  # Of the cached device blocks.
        slots: dict[bytes, int] = {}
        spare: list[int] = []
        self._slots, self._spare = slots, spare
        policy.on_evict = lambda name: spare.append(slots.pop(name))  # No cycle through self.
        self.transfers: list[Transfer] = []

    def name(self, request: Request, group: int, start: int, end: int) -> None:
        """Note what the blocks `start` to `end` of a table hold, for when they are evicted."""
        for index in range(start, end):
            self._names[request.tables[group][index]] = request.name(group, index, self._lookahead)

    def complete(self, request: Request, group: Group, row: "array[int]", limit: int) -> None:
        """Put ON_HOST wherever a row of up to `limit` blocks lacks one that the host has."""
        for index in range(0 if group.reach else len(row), limit):
            if index == len(row):
                row.append(0)
            if not row[index] and request.name(group.index, index, self._lookahead) in self._slots:
                row[index] = ON_HOST
            elif not group.reach:
                del row[index]
                return

    def reserve(self, request: Request, groups: Iterable[Group]) -> list[tuple[int, int, bytes]]:
        """Keep what a request's tables have ON_HOST until `load`: its group, index and name."""
        lookahead = self._lookahead
        wanted = [
            (group.index, index, request.at_scale(group.scale).name(group.index, index, lookahead))
            for group, table in zip(groups, request.tables, strict=True)
            for index, block in enumerate(table)
            if block == ON_HOST
        ]
        for *_, name in wanted:
            self._policy.pin(name)
        return wanted

    def offload(self, evicted: Iterable[int]) -> None:
        for block in evicted:
            name = self._names.pop(block)
            if not self._policy.access(name) and name in self._policy:
                self._slots[name] = self._spare.pop() if self._spare else len(self._slots)
                self.transfers.append(Transfer(True, block, self._slots[name]))

    def forget(self, duplicates: Iterable[int]) -> None:
        """These have left the cache, but what they held is still there."""
        for block in duplicates:
            del self._names[block]

    def load(self, request: Request, wanted: list[tuple[int, int, bytes]]) -> None:
        """Copy what was reserved into the blocks that the request has since been given."""
        for group, index, name in wanted:
            self.transfers.append(Transfer(False, request.tables[group][index], self._slots[name]))
        for *_, name in reversed(wanted):  # The deepest is the least useful, so it is used first.
            self._policy.unpin(name)
            self._policy.access(name)

    def clear(self) -> None:
        for name in self._slots:
            self._policy.remove(name)
        for table in (self._names, self._slots, self._spare):
            table.clear()
