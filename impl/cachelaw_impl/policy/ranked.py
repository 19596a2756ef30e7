"""Policies whose order comes from the caller, and so takes a heap: O(log n)."""

import math
from collections.abc import Callable, Collection
from itertools import count
from time import monotonic

from cachelaw_impl.policy.base import Key, Policy
from cachelaw_impl.policy.queues import Heap


def _check_number(name: str, value: float) -> None:
    """What cannot be compared would corrupt the heap, and show only much later."""
    try:
        if math.isnan(value):
            raise ValueError(f"{name} must be a number, not {value!r}")
    except TypeError:
        raise TypeError(f"{name} must be a number, not {value!r}") from None


class _Ranked(Policy[Key]):
    """`access` ranks the key once it is stored. Among equal ranks the least recent goes first."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._heap: Heap[Key] = Heap()
        self._turns = count()

    def on_insert(self, key: Key, size: int) -> None:
        pass

    def on_hit(self, key: Key) -> None:
        pass

    def on_remove(self, key: Key) -> None:
        self._heap.discard(key)

    def on_unpin(self, key: Key) -> None:
        self._heap.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        return self._heap.take(pinned)


class DeepestLru(_Ranked[Key]):
    """The oldest access time goes first, and on a tie the block that covers more tokens."""

    _latest: float = 0

    def access(
        self, key: Key, size: int = 1, *, time: float | None = None, tokens: int = 0
    ) -> bool:
        """Times may come in any order, and default to the latest yet. A hit keeps its tokens."""
        time = self._latest if time is None else time
        _check_number("time", time)
        _check_number("tokens", tokens)
        if time > self._latest:
            self._latest = time
        if hit := super().access(key, size):
            self._heap.put((time, self._heap.entries[key][1], next(self._turns), key))
        elif key in self._sizes:
            self._heap.put((time, -tokens, next(self._turns), key))
        return hit


class Belady(_Ranked[Key]):
    """The key whose next use is farthest goes first. With equal sizes, no policy misses less."""

    def access(self, key: Key, size: int = 1, *, next_use: float | None = None) -> bool:
        """`next_use` is when the key will be used again, and None for never."""
        next_use = math.inf if next_use is None else next_use
        _check_number("next_use", next_use)
        hit = super().access(key, size)
        if hit or key in self._sizes:
            self._heap.put((-next_use, next(self._turns), key))
        return hit


class Priority(_Ranked[Key]):
    """LRU within priorities, the lowest first. One that expires becomes 0, as if just used."""

    def __init__(
        self,
        capacity: int,
        *,
        on_evict: Callable[[Key], object] | None = None,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._clock = clock
        self._deadlines: Heap[Key] = Heap()

    def access(
        self, key: Key, size: int = 1, *, priority: int | None = None, lasts: float | None = None
    ) -> bool:
        """Give the key a priority that `lasts` so long by the clock, or for ever.

        Without a priority a new key has 0, and a hit keeps the priority and deadline that it had.
        """
        if priority is not None:
            _check_number("priority", priority)
        if lasts is not None and (priority is None or not lasts > 0):
            raise ValueError(f"lasts must be positive and come with a priority, not {lasts!r}")
        self._expire()
        hit = super().access(key, size)
        if key not in self._sizes:
            return False
        turn, deadline = next(self._turns), None
        if priority is None:
            priority = self._heap.entries[key][0] if hit else 0
            if key in self._deadlines.entries:
                deadline = self._deadlines.entries[key][0]
        elif lasts is not None:
            deadline = self._clock() + lasts
        self._heap.put((priority, turn, key))
        if deadline is None:
            self._deadlines.discard(key)
        else:
            self._deadlines.put((deadline, turn, key))
        return hit

    def on_remove(self, key: Key) -> None:
        self._heap.discard(key)
        self._deadlines.discard(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        self._expire()
        key = self._heap.take(pinned)
        self._deadlines.discard(key)
        return key

    def _expire(self) -> None:
        if self._deadlines.entries:
            now = self._clock()
            while (due := self._deadlines.first(())) and due[0] <= now:
                self._heap.put((0, next(self._turns), self._deadlines.take(())))
