"""The adaptive replacement cache of Megiddo and Modha."""

from collections.abc import Callable, Collection

from cachelaw_impl.policy.base import Key, Policy
from cachelaw_impl.policy.queues import NOTHING, Ghosts, Queue


class Arc(Policy[Key]):
    """Keys used once and keys used again share the room. Evicted keys that return move the line."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._recent: Queue[Key] = Queue()
        self._frequent: Queue[Key] = Queue()
        self._recent_ghosts: Ghosts[Key] = Ghosts()
        self._frequent_ghosts: Ghosts[Key] = Ghosts()
        self._recent_weight = 0
        self._target = 0.0
        self._returning_from: Ghosts[Key] | None = None

    def on_miss(self, key: Key) -> None:
        recent, frequent = self._recent_ghosts, self._frequent_ghosts
        if key in recent.sizes:
            step = max(1, frequent.weight / recent.weight) * recent.sizes[key]
            self._target = min(self._target + step, self._capacity)
            self._returning_from = recent
            recent.remove(key)
        elif key in frequent.sizes:
            step = max(1, recent.weight / frequent.weight) * frequent.sizes[key]
            self._target = max(self._target - step, 0)
            self._returning_from = frequent
            frequent.remove(key)

    def on_insert(self, key: Key, size: int) -> None:
        if self._returning_from is None:
            self._recent.keys[key] = None
            self._recent_weight += size
        else:
            self._frequent.keys[key] = None
            self._returning_from = None
        self._recent_ghosts.trim(self._capacity - self._recent_weight)
        self._frequent_ghosts.trim(self._capacity + self._free - self._recent_ghosts.weight)

    def on_hit(self, key: Key) -> None:
        frequent = self._frequent.keys
        if key in frequent:
            frequent.move_to_end(key)
        else:
            self.on_remove(key)
            frequent[key] = None

    def on_remove(self, key: Key) -> None:
        if key in self._recent.keys or key in self._recent.aside.entries:
            self._recent.discard(key)
            self._recent_weight -= self._sizes[key]
        else:
            self._frequent.discard(key)

    def on_unpin(self, key: Key) -> None:
        self._recent.aside.release(key)
        self._frequent.aside.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        excess = self._recent_weight - self._target
        over = excess > 0 or (excess == 0 and self._returning_from is self._frequent_ghosts)
        key: Key = self._recent.take(pinned) if over else NOTHING
        if key is NOTHING:
            if (key := self._frequent.take(pinned)) is not NOTHING:
                self._frequent_ghosts.add(key, self._sizes[key])
                return key
            key = self._recent.take(pinned)
        self._recent_weight -= self._sizes[key]
        self._recent_ghosts.add(key, self._sizes[key])
        return key
