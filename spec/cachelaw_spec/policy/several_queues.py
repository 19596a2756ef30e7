"""The policies that move keys between queues. With sizes, a queue's length is its weight."""

from dataclasses import dataclass, replace
from typing import Self

from cachelaw_spec.policy.operations import Access
from cachelaw_spec.policy.order import (
    Entry,
    Keys,
    Order,
    Queue,
    evictable,
    find,
    marked,
    trimmed,
    weight,
    without,
)


@dataclass(frozen=True)
class Sieve(Order):
    """A hand moves from old to new, clears the marks that hits have set, and evicts the first key
    without one. After the newest key it starts again at the oldest."""

    behind: Queue = ()
    ahead: Queue = ()
    """A protected key stays here, so it is the first that the hand meets once it may go."""

    def insert(self, access: Access) -> Self:
        return replace(self, ahead=(*self.ahead, Entry(access.key)))

    def hit(self, access: Access) -> Self:
        behind, ahead = (marked(queue, access.key, most=1) for queue in (self.behind, self.ahead))
        return replace(self, behind=behind, ahead=ahead)

    def remove(self, key: str) -> Self:
        return replace(self, behind=without(self.behind, key), ahead=without(self.ahead, key))

    def evict(self, protected: Keys) -> tuple[Self, str]:
        sieve = self._wrapped(protected)
        while (entry := evictable(sieve.ahead, protected)[0]).hits:
            behind, ahead = (*sieve.behind, Entry(entry.key)), without(sieve.ahead, entry.key)
            sieve = replace(sieve, behind=behind, ahead=ahead)._wrapped(protected)
        return sieve.remove(entry.key)._wrapped(protected), entry.key

    def _wrapped(self, protected: Keys) -> Self:
        if evictable(self.ahead, protected):
            return self
        return replace(self, behind=(), ahead=self.ahead + self.behind)


@dataclass(frozen=True)
class Slru(Order):
    """Four LRU segments of a quarter each, rounded down; the lowest also takes what is left. A new
    key enters the lowest with room, a hit climbs one, overflow drops one, and the lowest evicts."""

    segments: tuple[Queue, ...] = ((), (), (), ())

    def insert(self, access: Access) -> Self:
        room = [weight(each) + access.size <= self.capacity // 4 for each in self.segments]
        return self._moved(Entry(access.key, access.size), room.index(True) if any(room) else 0)

    def hit(self, access: Access) -> Self:
        found = [find(segment, access.key) for segment in self.segments]
        ((level, entry),) = ((level, entry) for level, entry in enumerate(found) if entry)
        return self._moved(entry, min(level + 1, 3))

    def settle(self, protected: Keys) -> Self:
        slru = self
        for level in (3, 2, 1):
            for entry in evictable(slru.segments[level], protected):
                if weight(slru.segments[level]) > self.capacity // 4:
                    slru = slru._moved(entry, level - 1)
        return slru

    def remove(self, key: str) -> Self:
        return replace(self, segments=tuple(without(segment, key) for segment in self.segments))

    def evict(self, protected: Keys) -> tuple[Self, str]:
        victim = evictable(sum(self.segments, ()), protected)[0]
        return self.remove(victim.key), victim.key

    def _moved(self, entry: Entry, level: int) -> Self:
        segments = list(self.remove(entry.key).segments)
        segments[level] += (entry,)
        return replace(self, segments=tuple(segments))


@dataclass(frozen=True)
class S3Fifo(Order):
    """A small queue of a tenth, a main queue, and ghosts of nine tenths. Two hits promote from the
    small queue, and a ghost returns to main. Main evicts when over its share, and spends a key's
    hits, three at most, on new rounds. Until the first eviction, overflow of small enters main."""

    small: Queue = ()
    main: Queue = ()
    ghosts: Queue = ()
    returning: bool = False
    has_evicted: bool = False

    @property
    def small_share(self) -> int:
        return max(1, self.capacity // 10)

    def expect(self, access: Access) -> Self:
        returning = find(self.ghosts, access.key) is not None
        return replace(self, ghosts=without(self.ghosts, access.key), returning=returning)

    def insert(self, access: Access) -> Self:
        entry = Entry(access.key, access.size)
        if self.returning or (not self.has_evicted and weight(self.small) >= self.small_share):
            return replace(self, main=(*self.main, entry), returning=False)
        return replace(self, small=(*self.small, entry))

    def hit(self, access: Access) -> Self:
        small, main = (marked(queue, access.key, most=3) for queue in (self.small, self.main))
        return replace(self, small=small, main=main)

    def remove(self, key: str) -> Self:
        return replace(self, small=without(self.small, key), main=without(self.main, key))

    def evict(self, protected: Keys) -> tuple[Self, str]:
        """Unless main is over its share, the first key of small with under two hits goes."""
        s3 = replace(self, has_evicted=True)
        main_is_over = weight(s3.main) > s3.capacity - s3.small_share
        if not (main_is_over and evictable(s3.main, protected)):
            for entry in evictable(s3.small, protected):
                if entry.hits < 2:
                    ghosts = trimmed((*s3.ghosts, entry._replace(hits=0)), s3.capacity * 9 // 10)
                    return replace(s3.remove(entry.key), ghosts=ghosts), entry.key
                s3 = s3._to_back_of_main(entry._replace(hits=0))
        while (entry := evictable(s3.main, protected)[0]).hits:
            s3 = s3._to_back_of_main(entry._replace(hits=entry.hits - 1))
        return s3.remove(entry.key), entry.key

    def _to_back_of_main(self, entry: Entry) -> Self:
        rest = self.remove(entry.key)
        return replace(rest, main=(*rest.main, entry))
