"""A pool whose cached blocks leave in the order that an `EvictionOrder` gives them."""

from array import array
from bisect import bisect_right
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.allocation import new
from cachelaw_impl.prefix.eviction.order import EvictionOrder, Usage, Visit
from cachelaw_impl.prefix.groups import Group
from cachelaw_impl.prefix.indices import INT32, as_index
from cachelaw_impl.prefix.pool import BlockPool
from cachelaw_impl.prefix.request import Request
from cachelaw_impl.prefix.tree import PrefixTree

_COLUMNS: dict[str, tuple[np.ufunc, np.integer[Any]]] = {
    "uses": (np.add, np.int32(0)),
    "created": (np.minimum, np.int64(2**63 - 1)),
    "priority": (np.maximum, np.int32(-(2**31))),
}
"""How a field of `Usage` takes in one more request, and what it is before the first."""

Entry = tuple[Any, int, int]
"""A stretch's rank, serial number and index."""


class Stretch:
    """Cached blocks of one table and usage that were freed together. They leave from the end."""

    __slots__ = ("blocks", "chained", "entry", "label", "released", "serial")

    def __init__(
        self, blocks: "array[int]", chained: bool, label: Any, released: int, serial: int
    ) -> None:
        self.blocks, self.label, self.released, self.serial = blocks, label, released, serial
        self.chained = chained  # Whether a hit needs all the blocks before it, as without a window.
        self.entry: Entry | None = None  # None while it waits for the blocks that follow it to go.


class RankedPool(BlockPool):
    """The state of a free cached block is ~the index of its stretch. Of the blocks that cache
    nothing, the lowest is taken first.

    Only held blocks have duplicates: a free copy is dropped, and the others inherit its usage.
    So whatever follows a free block is free too, and some stretch can always be evicted from.
    """

    def __init__(self, num_blocks: int, tree: PrefixTree, order: EvictionOrder) -> None:
        if unknown := set(order.reads) - set(_COLUMNS):
            raise ValueError(f"an order reads some of {', '.join(_COLUMNS)}, not {unknown}")
        if order.in_use:
            raise ValueError("this order already serves a cache: make a new one")
        order.in_use = True
        super().__init__(num_blocks, tree)
        self._order, self._revision = order, order.revision
        self._columns = {name: np.full(num_blocks + 1, _COLUMNS[name][1]) for name in order.reads}
        self._stretches: dict[int, Stretch] = {}
        self._spare_indices: list[int] = []
        self._heap: list[Entry] = []
        self._now = self._serial = 0
        self._empty: list[int] = []  # A heap.
        self._dropped = array("i")
        tree.overlaid = self._overlaid = array("i")

    @property
    def num_empty(self) -> int:
        return len(self._empty) + self._unused

    def free_blocks(self) -> NDArray[np.intp]:
        cached = np.flatnonzero(self._state_view < 0)
        return np.concatenate((np.array(self._empty, np.intp), self._unused_blocks(), cached))

    def admit(self, request: Request, hit_blocks: int) -> None:
        self._now += 1
        request.visit = Visit(request, hit_blocks, self._now)
        self._order.on_admit(request.visit)

    def leave(self, request: Request) -> None:
        self._now += 1
        self._order.on_release(request.visit, request.published)

    def hold(self, blocks: "array[int]", spare: int) -> bool:
        index = as_index(blocks)
        states = self._state_view.take(index)
        free = states[states < 0]
        if len(free) + spare > self.num_free:
            return False
        self._state_view[index] = np.maximum(states + 1, 0)
        self.num_free -= len(free)
        if len(free):
            for state in {free.item(0), *free[1:][free[1:] != free[:-1]].tolist()}:
                self._shrink(~state)
        return True

    def free(self, request: Request, group: Group, first: int, full: int, end: int) -> None:
        table, visit = request.tables[group.index], request.visit
        for block in table[full:end]:
            heappush(self._empty, block)
        index = as_index(table[first:full])
        given = {"uses": 1, "created": visit.admitted, "priority": visit.priority}
        for name, column in self._columns.items():
            column[index] = _COLUMNS[name][0](column.take(index), given[name])
        states = self._state_view.take(index)
        freed = states == 0
        self._state_view[index] = states - 1  # Those freed are set again below.
        self.num_free += int(np.count_nonzero(freed)) + end - full
        for position in self._tree.duplicated(index):
            if freed[position]:
                freed[position] = False
                self._drop(table[first + position])
        labelled, stop, scale = sorted(visit.labels), len(index), group.scale
        starts = {0, *(at for each in labelled if 0 < (at := -(-each // scale) - first) < stop)}
        for column in self._columns.values():
            values = column.take(index)
            starts.update((np.flatnonzero(values[1:] != values[:-1]) + 1).tolist())
        for start in sorted(starts, reverse=True):
            if len(part := index[start:stop][freed[start:stop]]):
                label = visit.labels[labelled[bisect_right(labelled, (first + start) * scale) - 1]]
                self._add(part, not group.reach, label)
            stop = start

    def drop_duplicates(self) -> "array[int]":
        """Drop the free blocks that have got a duplicate. Returns all dropped since last time."""
        shrunk = set()
        for block in self._overlaid:
            if (state := self._state[block]) < 0:
                shrunk.add(~state)
                self._drop(block)
        del self._overlaid[:]
        for number in shrunk:
            self._shrink(number)
        dropped = self._dropped[:]
        del self._dropped[:]
        return dropped

    def forget_contents(self) -> None:
        self._unused, self._state_view[:] = self.num_free, 0
        for name, column in self._columns.items():
            column[:] = _COLUMNS[name][1]
        self._stretches, self._spare_indices, self._heap, self._empty = {}, [], [], []

    def take(self, count: int) -> "array[int]":
        self.num_free -= count
        taken = array("i")
        while self._empty and len(taken) < count:
            taken.append(heappop(self._empty))
        if self._unused:
            taken.frombytes(self._take_unused(count - len(taken)))
        if self._revision != self._order.revision and len(taken) < count:
            self._rank_again()
        while len(taken) < count:
            entry = heappop(self._heap)
            if (stretch := self._stretches.get(entry[2])) and stretch.entry is entry:
                taken += self._evict(entry[2], stretch, count - len(taken))
        return taken

    def _evict(self, number: int, stretch: Stretch, most: int) -> "array[int]":
        """Take as many of a stretch's last blocks as have no follower."""
        stretch.entry, blocks = None, stretch.blocks
        count = min(most, len(blocks))
        if stretch.chained and not (count := self._tree.unfollowed(blocks[-1], count)):
            return array("i")
        index = as_index(leaving := blocks[: -count - 1 : -1])
        for name, column in self._columns.items():
            column[index] = _COLUMNS[name][1]
        self._state_view[index] = 0
        del blocks[-count:]
        before = self._tree.before(leaving[-1]) if stretch.chained and not blocks else 0
        self._tree.evict(leaving)
        if blocks:
            self._push(number)
        else:
            self._remove(number)
            if (state := self._state[before]) < 0 and self._stretches[~state].entry is None:
                self._push(~state)
        return leaving

    def _add(self, index: NDArray[np.intp], chained: bool, label: Any) -> None:
        number = self._spare_indices.pop() if self._spare_indices else len(self._stretches)
        self._state_view[index] = ~number
        self._serial += 1
        blocks = array("i", index.astype(INT32).tobytes())
        self._stretches[number] = Stretch(blocks, chained, label, self._now, self._serial)
        self._push(number)
        if len(self._heap) > 2 * len(self._stretches):
            self._rank_again()

    def _shrink(self, number: int) -> None:
        """Take out of a stretch the blocks that are no longer its own."""
        stretch = self._stretches[number]
        blocks = np.frombuffer(stretch.blocks, np.int32)
        stretch.blocks = array("i", blocks[self._state_view.take(blocks) == ~number].tobytes())
        if not stretch.blocks:
            self._remove(number)
        elif stretch.blocks[-1] != blocks[-1]:
            self._push(number)

    def _remove(self, number: int) -> None:
        del self._stretches[number]
        self._spare_indices.append(number)

    def _drop(self, block: int) -> None:
        heir = self._tree.drop_duplicate(block)
        for name, column in self._columns.items():
            merge, unused = _COLUMNS[name]
            column[heir], column[block] = merge(column[heir], column[block]), unused
        self._state[block] = 0
        heappush(self._empty, block)
        self._dropped.append(block)

    def _push(self, number: int) -> None:
        heappush(self._heap, self._rank(number, self._stretches[number]))

    def _rank(self, number: int, stretch: Stretch) -> Entry:
        if self._columns:
            fields = {name: each.item(stretch.blocks[-1]) for name, each in self._columns.items()}
            usage = Usage(stretch.released, stretch.label, **fields)
        else:
            usage = new(Usage, (stretch.released, stretch.label, 0, 0, 0))
        stretch.entry = self._order.rank(usage), stretch.serial, number
        return stretch.entry

    def _rank_again(self) -> None:
        """This also rids the heap of the entries that are out of date."""
        self._revision = self._order.revision
        self._heap = [self._rank(*item) for item in self._stretches.items() if item[1].entry]
        heapify(self._heap)
