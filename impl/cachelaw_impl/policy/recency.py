"""Policies that go by the order of arrival or of use."""

from collections import OrderedDict
from collections.abc import Callable, Collection
from itertools import count

from cachelaw_impl.policy.base import Key, Policy
from cachelaw_impl.policy.queues import NOTHING, Heap, Queue


class Fifo(Policy[Key]):
    """The key that was stored first goes first."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._queue: Queue[Key] = Queue()

    def on_insert(self, key: Key, size: int) -> None:
        self._queue.keys[key] = None

    def on_hit(self, key: Key) -> None:
        pass

    def on_remove(self, key: Key) -> None:
        self._queue.discard(key)

    def on_unpin(self, key: Key) -> None:
        self._queue.aside.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        return self._queue.take(pinned)


class Lru(Fifo[Key]):
    """The key whose last use is oldest goes first.

    Until the first pin, the table of sizes is also the queue, which halves the work of a miss.
    """

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._both: OrderedDict[Key, int] = OrderedDict()
        self._apart = type(self) is not Lru  # A subclass must see its hooks called.
        if not self._apart:
            self._sizes = self._both

    def access(self, key: Key, size: int = 1) -> bool:
        both = self._both
        if key in both:
            both.move_to_end(key)
            return True
        if self._apart or type(size) is not int or not 0 < size <= self._capacity:
            return Policy.access(self, key, size)
        while self._free < size:
            victim, freed = both.popitem(False)
            self._free += freed
            if self.on_evict is not None:
                self.on_evict(victim)
        both[key] = size
        self._free -= size
        return False

    def pin(self, key: Key) -> bool:
        if not self._apart:
            self._queue.keys = OrderedDict.fromkeys(self._both)
            self._sizes, self._both, self._apart = dict(self._both), OrderedDict(), True
        return super().pin(key)

    def on_insert(self, key: Key, size: int) -> None:
        if self._apart:
            self._queue.keys[key] = None

    def on_hit(self, key: Key) -> None:
        self._queue.move_to_back(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        return self._queue.take(pinned) if self._apart else next(iter(self._both))


class Mru(Policy[Key]):
    """The key whose last use is newest goes first."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._ranks = count(0, -1)
        self._stack: OrderedDict[Key, int] = OrderedDict()
        self._aside: Heap[Key] = Heap()

    def on_insert(self, key: Key, size: int) -> None:
        self._stack[key] = next(self._ranks)

    def on_hit(self, key: Key) -> None:
        if self._stack.pop(key, None) is None:
            self._aside.discard(key)
        self._stack[key] = next(self._ranks)

    def on_remove(self, key: Key) -> None:
        if self._stack.pop(key, None) is None:
            self._aside.discard(key)

    def on_unpin(self, key: Key) -> None:
        self._aside.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        stack, aside = self._stack, self._aside
        while stack:
            key, rank = stack.popitem()
            if key not in pinned and not (aside.entries and aside.first(pinned)):
                return key
            aside.put((rank, key))
            if key not in pinned:
                break
        return aside.take(pinned)


class Slru(Policy[Key]):
    """Segmented LRU. A hit climbs one of four equal segments, and overflow drops one."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._share = self._capacity // 4
        self._levels: dict[Key, int] = {}
        self._weights = [0, 0, 0, 0]
        self._segments: list[Queue[Key]] = [Queue() for _ in self._weights]

    def on_insert(self, key: Key, size: int) -> None:
        for level, weight in enumerate(self._weights):
            if weight + size <= self._share:
                return self._enter(key, level)
        return self._enter(key, 0)

    def on_hit(self, key: Key) -> None:
        level, weights = self._levels[key], self._weights
        if level == 3:
            self._segments[3].move_to_back(key)
        else:
            self._segments[level].discard(key)
            weights[level] -= self._sizes[key]
            self._enter(key, level + 1)
        for level in (3, 2, 1):
            while weights[level] > self._share:
                if (dropped := self._segments[level].take(self._pins)) is NOTHING:
                    break
                weights[level] -= self._sizes[dropped]
                self._enter(dropped, level - 1)

    def on_remove(self, key: Key) -> None:
        level = self._levels.pop(key)
        self._segments[level].discard(key)
        self._weights[level] -= self._sizes[key]

    def on_unpin(self, key: Key) -> None:
        self._segments[self._levels[key]].aside.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        level = 0
        while (key := self._segments[level].take(pinned)) is NOTHING:
            level += 1
        del self._levels[key]
        self._weights[level] -= self._sizes[key]
        return key

    def _enter(self, key: Key, level: int) -> None:
        self._levels[key] = level
        self._segments[level].keys[key] = None
        self._weights[level] += self._sizes[key]
