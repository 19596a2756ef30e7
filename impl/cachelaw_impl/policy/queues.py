"""The two orders that policies are built from.

A pinned key keeps its place, yet is not passed over again at every eviction: the first search that
meets it sets it aside, and `release` brings it back.
"""

from collections import OrderedDict
from collections.abc import Collection
from heapq import heapify, heappop, heappush
from typing import Any, Final, Generic

from cachelaw_impl.policy.base import Key

NOTHING: Final[Any] = object()
"""In place of a key, since None can be one."""

Entry = tuple[Any, ...]
"""The parts of a rank, of which no two are equal, and then a key."""


class Heap(Generic[Key]):
    """Keys by rank, the lowest first, in amortised O(log n)."""

    __slots__ = ("_aside", "_heap", "entries")

    def __init__(self) -> None:
        self.entries: dict[Key, Entry] = {}
        self._heap: list[Entry] = []
        self._aside: set[Key] = set()

    def put(self, entry: Entry) -> None:
        """Add a key, or give it a new rank."""
        entries, heap = self.entries, self._heap
        entries[entry[-1]] = entry
        if self._aside:
            self._aside.discard(entry[-1])
        heappush(heap, entry)
        if len(heap) > 2 * len(entries) + 8:  # Most of it is out of date.
            heap[:] = [each for key, each in entries.items() if key not in self._aside]
            heapify(heap)

    def discard(self, key: Key) -> None:
        self.entries.pop(key, None)
        self._aside.discard(key)

    def release(self, key: Key) -> None:
        if key in self._aside:
            self.put(self.entries[key])

    def first(self, pinned: Collection[Key]) -> Entry | None:
        """The lowest entry whose key is not pinned."""
        heap, entries = self._heap, self.entries
        while heap:
            entry = heap[0]
            if entries.get(key := entry[-1]) is entry:
                if key not in pinned:
                    return entry
                self._aside.add(key)
            heappop(heap)
        return None

    def take(self, pinned: Collection[Key]) -> Key:
        """Remove and return the lowest key that is not pinned, or NOTHING."""
        if self.first(pinned) is None:
            return NOTHING  # type: ignore[no-any-return]
        key: Key = heappop(self._heap)[-1]
        del self.entries[key]
        return key


class Queue(Generic[Key]):
    """Keys in order of arrival, in amortised O(1). Those set aside stand before all of `keys`."""

    __slots__ = ("_passed", "aside", "keys")

    def __init__(self) -> None:
        self.keys: OrderedDict[Key, None] = OrderedDict()
        self.aside: Heap[Key] = Heap()
        self._passed = 0

    def discard(self, key: Key) -> None:
        if key in self.keys:
            del self.keys[key]
        else:
            self.aside.discard(key)

    def move_to_back(self, key: Key) -> None:
        if key in self.keys:
            self.keys.move_to_end(key)
        else:
            self.aside.discard(key)
            self.keys[key] = None

    def take(self, pinned: Collection[Key]) -> Key:
        """Remove and return the first key that is not pinned, or NOTHING."""
        if self.aside.entries and (key := self.aside.take(pinned)) is not NOTHING:
            return key
        keys = self.keys
        while keys:
            key = keys.popitem(False)[0]
            if key not in pinned:
                return key
            self._set_aside(key)
        return NOTHING  # type: ignore[no-any-return]

    def has_unpinned(self, pinned: Collection[Key]) -> bool:
        if self.aside.entries and self.aside.first(pinned):
            return True
        keys = self.keys
        while keys:
            if not pinned or next(iter(keys)) not in pinned:
                return True
            self._set_aside(keys.popitem(False)[0])
        return False

    def _set_aside(self, key: Key) -> None:
        self._passed += 1
        self.aside.put((self._passed, key))


class Ghosts(Generic[Key]):
    """Keys that were evicted, the oldest first, with their sizes."""

    __slots__ = ("sizes", "weight")

    def __init__(self) -> None:
        self.sizes: OrderedDict[Key, int] = OrderedDict()
        self.weight = 0

    def add(self, key: Key, size: int) -> None:
        self.sizes[key] = size
        self.weight += size

    def remove(self, key: Key) -> None:
        self.weight -= self.sizes.pop(key)

    def trim(self, limit: int) -> None:
        while self.weight > limit and self.sizes:
            self.weight -= self.sizes.popitem(False)[1]
