"""The arena's free list, which LMDB holds. All of this runs under the write lock.

Each entry is a range, with the write that freed it. A range is *reusable* once every snapshot has
seen that write, except where it is pinned. Neighbours are joined only when they are taken: one that
was freed just now would otherwise make a long, old range wait with it.
"""

import mmap
from collections.abc import Iterator
from itertools import islice

import lmdb

from cachelaw_impl.shared.arena import Arena
from cachelaw_impl.shared.errors import DamagedError
from cachelaw_impl.shared.layout import FREE, FREE_RANGE, ONE, Extents, Tree
from cachelaw_impl.shared.readers import oldest_seen

_LONGEST_SEARCH = 64
"""How many ranges are searched for adjacent pages."""


class Space:
    """One process's search for room."""

    def __init__(self, arena: Arena, environment: lmdb.Environment) -> None:
        self.arena, self._environment = arena, environment
        self._seen = 0
        """A write that all snapshots have seen. It is asked for again when a range is newer."""
        self._next = 0
        """Where to look first. Items mostly go in the order in which they came."""

    def find(self, tree: Tree, length: int) -> Extents:
        """Reusable pages for so many bytes, or none if there are too few.

        The arena's end comes after other adjacent pages, since the first write to a page is slow.
        Then any pages will do, so that fragmentation refuses nothing.
        """
        length += -length % mmap.PAGESIZE
        run, end, arena_end = 0, -1, self.arena.length
        for start, stop in islice(self._ranges(tree, self._next), _LONGEST_SEARCH):
            if stop != arena_end:
                run, end = run if start == end else start, stop
                if found := self._first_unpinned(run, stop, length):
                    self._next = found[0][1]
                    return found
                self._next = stop
        start, stop = next(self._ranges(tree, arena_end - 1), (0, 0))
        return self._first_unpinned(start, stop, length) or self._gather(tree, length)

    def _ranges(self, tree: Tree, at: int) -> Iterator[tuple[int, int]]:
        """The ranges that no snapshot reaches, once round the arena from `at`."""
        middle, has_asked, cursor = ONE.pack(FREE, at + 1), False, tree.cursor()
        for low, high in (middle, FREE + b"\xff"), (FREE, middle):
            more = cursor.set_range(low)
            while more and (key := cursor.key()) < high:
                start, freed_by = FREE_RANGE.unpack(cursor.value())
                if freed_by > self._seen and not has_asked:
                    self._seen, has_asked = oldest_seen(self._environment, tree.id() - 1), True
                if freed_by <= self._seen:
                    yield start, ONE.unpack(key)[1]
                more = cursor.next()

    def _first_unpinned(self, start: int, stop: int, length: int) -> Extents:
        while start + length <= stop:
            if not (pin := self.arena.pin_within(start, start + length)):
                return ((start, start + length),)
            start = pin[1]
        return ()

    def _gather(self, tree: Tree, length: int) -> Extents:
        extents: list[tuple[int, int]] = []
        for free in self._ranges(tree, self._next):
            waiting = [free]
            while waiting:
                start, stop = waiting.pop()
                if start >= stop:
                    continue
                if pin := self.arena.pin_within(start, stop):
                    waiting += (pin[1], stop), (start, pin[0])
                    continue
                stop = min(stop, start + length)
                length -= stop - start
                if extents and extents[-1][1] == start:
                    start = extents.pop()[0]
                extents.append((start, stop))
                if not length:
                    self._next = stop
                    return tuple(extents)
        return ()


def take(tree: Tree, extents: Extents) -> None:
    """Remove pages from the list."""
    cursor = tree.cursor()
    for first, end in extents:
        at = first
        while at < end:
            cursor.set_range(ONE.pack(FREE, at + 1))
            key, value = cursor.item()
            if key[:1] != FREE or (start := FREE_RANGE.unpack(value)[0]) > at:
                raise DamagedError("the arena's free list lacks a range")
            if (stop := ONE.unpack(key)[1]) > end:
                cursor.put(key, end.to_bytes(8) + value[8:])
            else:
                cursor.delete()
            if start < at:
                cursor.put(ONE.pack(FREE, at), value)
            at = stop


def give_back(tree: Tree, extents: Extents, freed_by: int) -> None:
    for start, stop in extents:
        tree.put(ONE.pack(FREE, stop), FREE_RANGE.pack(start, freed_by))


def used_bytes(tree: "lmdb.Transaction[memoryview]", arena: Arena) -> int:
    """How far into the arena items have ever gone."""
    start, freed_by = FREE_RANGE.unpack(tree.get(ONE.pack(FREE, arena.length), b"\1" * 16))
    return arena.length if freed_by else int(start)
