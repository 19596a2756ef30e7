"""Policies in which a hit only leaves a mark, and eviction does the sorting."""

from collections import OrderedDict
from collections.abc import Callable, Collection

from cachelaw_impl.policy.base import Key, Policy
from cachelaw_impl.policy.queues import NOTHING, Ghosts, Queue
from cachelaw_impl.policy.recency import Fifo


class Clock(Fifo[Key]):
    """FIFO, but a key that was hit loses its mark and goes to the back instead."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._marked: set[Key] = set()

    def on_hit(self, key: Key) -> None:
        self._marked.add(key)

    def on_remove(self, key: Key) -> None:
        self._queue.discard(key)
        self._marked.discard(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        queue, marked = self._queue, self._marked
        while (key := queue.take(pinned)) in marked:
            marked.remove(key)
            queue.keys[key] = None
        return key


class Sieve(Clock[Key]):
    """A hand sweeps from old to new. A key that was hit loses its mark and stays where it is."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._behind: OrderedDict[Key, None] = OrderedDict()  # The queue is what lies ahead.

    def on_remove(self, key: Key) -> None:
        super().on_remove(key)
        self._behind.pop(key, None)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        ahead, marked = self._queue, self._marked
        while (key := ahead.take(pinned)) in marked or key is NOTHING:
            if key is NOTHING:
                ahead.keys, self._behind = self._behind, ahead.keys
            else:
                marked.remove(key)
                self._behind[key] = None
        if not ahead.has_unpinned(pinned):
            ahead.keys, self._behind = self._behind, ahead.keys
        return key


class S3Fifo(Policy[Key]):
    """New keys are tried in a small queue. Two hits there, or a quick return, earn the main one."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._small_share = max(1, self._capacity // 10)
        self._ghost_share = self._capacity * 9 // 10
        self._small: Queue[Key] = Queue()
        self._main: Queue[Key] = Queue()
        self._ghosts: Ghosts[Key] = Ghosts()
        self._hits: dict[Key, int] = {}
        self._small_weight = 0
        self._returning = self._has_evicted = False

    def on_miss(self, key: Key) -> None:
        self._returning = key in self._ghosts.sizes
        if self._returning:
            self._ghosts.remove(key)

    def on_insert(self, key: Key, size: int) -> None:
        self._hits[key] = 0
        if self._returning or (not self._has_evicted and self._small_weight >= self._small_share):
            self._main.keys[key] = None
        else:
            self._small.keys[key] = None
            self._small_weight += size

    def on_hit(self, key: Key) -> None:
        if self._hits[key] < 3:
            self._hits[key] += 1

    def on_remove(self, key: Key) -> None:
        del self._hits[key]
        if key in self._small.keys or key in self._small.aside.entries:
            self._small.discard(key)
            self._small_weight -= self._sizes[key]
        else:
            self._main.discard(key)

    def on_unpin(self, key: Key) -> None:
        self._small.aside.release(key)
        self._main.aside.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        self._has_evicted = True
        key: Key = NOTHING
        if self._free + self._small_weight < self._small_share:  # Main is over its share.
            key = self._take_from_main(pinned)
        if key is NOTHING:
            key = self._take_from_small(pinned)
        if key is NOTHING:
            key = self._take_from_main(pinned)
        del self._hits[key]
        return key

    def _take_from_small(self, pinned: Collection[Key]) -> Key:
        while (key := self._small.take(pinned)) is not NOTHING:
            self._small_weight -= self._sizes[key]
            if self._hits[key] < 2:
                self._ghosts.add(key, self._sizes[key])
                self._ghosts.trim(self._ghost_share)
                break
            self._hits[key] = 0
            self._main.keys[key] = None
        return key

    def _take_from_main(self, pinned: Collection[Key]) -> Key:
        while (key := self._main.take(pinned)) is not NOTHING and self._hits[key]:
            self._hits[key] -= 1
            self._main.keys[key] = None
        return key
