"""Least frequently used, as a chain of buckets with one for each count that occurs."""

from collections import OrderedDict
from collections.abc import Callable, Collection
from itertools import count
from typing import Generic

from cachelaw_impl.policy.base import Key, Policy
from cachelaw_impl.policy.queues import Heap


class _Bucket(Generic[Key]):
    """The keys with one count of uses, each with the turn of its last use, the oldest first."""

    __slots__ = ("higher", "lower", "turns", "uses")
    lower: "_Bucket[Key]"
    higher: "_Bucket[Key]"

    def __init__(self, uses: int, lower: "_Bucket[Key] | None") -> None:
        self.uses = uses
        self.turns: OrderedDict[Key, int] = OrderedDict()
        self.lower, self.higher = (lower, lower.higher) if lower else (self, self)
        self.lower.higher = self.higher.lower = self

    def remove(self, key: Key) -> int:
        turn = self.turns.pop(key)
        if not self.turns:
            self.lower.higher, self.higher.lower = self.higher, self.lower
        return turn


class Lfu(Policy[Key]):
    """The key with the fewest uses since it was stored goes first; on a tie, the least recent."""

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        super().__init__(capacity, on_evict=on_evict)
        self._turns = count()
        self._root: _Bucket[Key] = _Bucket(0, None)
        self._buckets: dict[Key, _Bucket[Key]] = {}
        self._aside: Heap[Key] = Heap()  # A key that was passed over lives on here.

    def on_insert(self, key: Key, size: int) -> None:
        self._enter_above(self._root, key)

    def on_hit(self, key: Key) -> None:
        bucket = self._buckets.get(key)
        if bucket is None:
            self._aside.put((self._aside.entries[key][0] + 1, next(self._turns), key))
        elif len(bucket.turns) == 1 and bucket.higher.uses != bucket.uses + 1:
            bucket.uses += 1
            bucket.turns[key] = next(self._turns)
        else:
            self._enter_above(bucket, key)
            bucket.remove(key)

    def on_remove(self, key: Key) -> None:
        if key in self._buckets:
            self._buckets.pop(key).remove(key)
        else:
            self._aside.discard(key)

    def on_unpin(self, key: Key) -> None:
        self._aside.release(key)

    def take_victim(self, pinned: Collection[Key]) -> Key:
        aside = self._aside
        while (bucket := self._root.higher) is not self._root:
            key = next(iter(bucket.turns))
            if key not in pinned and aside.entries:
                rival = aside.first(pinned)
                if rival and rival < (bucket.uses, bucket.turns[key]):
                    break
            del self._buckets[key]
            turn = bucket.remove(key)
            if key not in pinned:
                return key
            aside.put((bucket.uses, turn, key))
        return aside.take(pinned)

    def _enter_above(self, lower: _Bucket[Key], key: Key) -> None:
        bucket = lower.higher
        if bucket.uses != lower.uses + 1:
            bucket = _Bucket(lower.uses + 1, lower)
        bucket.turns[key] = next(self._turns)
        self._buckets[key] = bucket
