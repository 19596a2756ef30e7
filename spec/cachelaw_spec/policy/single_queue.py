"""The policies that scan one queue. `min` and `max` take the first of equals: the least recent."""

import math
from dataclasses import dataclass, replace
from typing import Self

from cachelaw_spec.policy.operations import Access
from cachelaw_spec.policy.order import Entry, Keys, Order, Queue, evictable, marked, without


@dataclass(frozen=True)
class Lru(Order):
    """The key whose last access is oldest goes first."""

    queue: Queue = ()

    def entry(self, access: Access, earlier: Entry | None) -> Entry:
        """What is remembered of an access."""
        return Entry(access.key)

    def choose(self, candidates: Queue) -> Entry:
        return candidates[0]

    def insert(self, access: Access) -> Self:
        return replace(self, queue=(*self.queue, self.entry(access, None)))

    def hit(self, access: Access) -> Self:
        (earlier,) = (entry for entry in self.queue if entry.key == access.key)
        return replace(self, queue=(*without(self.queue, access.key), self.entry(access, earlier)))

    def remove(self, key: str) -> Self:
        return replace(self, queue=without(self.queue, key))

    def evict(self, protected: Keys) -> tuple[Self, str]:
        victim = self.choose(evictable(self.queue, protected))
        return self.remove(victim.key), victim.key


class Fifo(Lru):
    """The key that was stored first goes first. A hit changes nothing."""

    def hit(self, access: Access) -> Self:
        return self


class Mru(Lru):
    """The key whose last access is newest goes first, before the new key is stored."""

    def choose(self, candidates: Queue) -> Entry:
        return candidates[-1]


class Lfu(Lru):
    """The key with the fewest hits since it was stored goes first; on a tie, the least recent."""

    def entry(self, access: Access, earlier: Entry | None) -> Entry:
        return Entry(access.key, hits=earlier.hits + 1 if earlier else 0)

    def choose(self, candidates: Queue) -> Entry:
        return min(candidates, key=lambda entry: entry.hits)


class Clock(Lru):
    """FIFO with one mark, clear at first and set by a hit. A marked key at the front loses its
    mark and goes to the back."""

    def hit(self, access: Access) -> Self:
        return replace(self, queue=marked(self.queue, access.key, most=1))

    def evict(self, protected: Keys) -> tuple[Self, str]:
        queue = self.queue
        while (front := evictable(queue, protected)[0]).hits:
            queue = (*without(queue, front.key), Entry(front.key))
        return replace(self, queue=without(queue, front.key)), front.key


class DeepestLru(Lru):
    """A full scan for the oldest `time`; on a tie, the most `tokens`; then the least recent."""

    def entry(self, access: Access, earlier: Entry | None) -> Entry:
        return Entry(access.key, rank=(access.time, earlier.rank[1] if earlier else -access.tokens))

    def choose(self, candidates: Queue) -> Entry:
        return min(candidates, key=lambda entry: entry.rank)


class Belady(Lru):
    """The farthest `next_use` goes first; on a tie, the least recent. A new key always enters."""

    def entry(self, access: Access, earlier: Entry | None) -> Entry:
        return Entry(access.key, rank=(math.inf if access.next_use is None else access.next_use,))

    def choose(self, candidates: Queue) -> Entry:
        return max(candidates, key=lambda entry: entry.rank)


@dataclass(frozen=True)
class Priority(Lru):
    """The lowest `priority` goes first; on a tie, the least recent. An access without one keeps the
    key's, or gives 0. Expired priorities become 0 and go to the back, in order of expiry."""

    now: int = 0

    def entry(self, access: Access, earlier: Entry | None) -> Entry:
        if access.priority is None:
            return earlier or Entry(access.key, rank=(0, math.inf))
        return Entry(access.key, rank=(access.priority, self.now + (access.lasts or math.inf)))

    def choose(self, candidates: Queue) -> Entry:
        return min(candidates, key=lambda entry: entry.rank[0])

    def see(self, access: Access) -> Self:
        now, queue = max(self.now, access.time), self.queue
        for entry in sorted(queue, key=lambda entry: entry.rank[1]):
            if entry.rank[1] <= now:
                queue = (*without(queue, entry.key), Entry(entry.key, rank=(0, math.inf)))
        return replace(self, queue=queue, now=now)
