"""Where vLLM has its own variant of a policy."""

from dataclasses import replace
from typing import Self

from cachelaw_spec.policy.arc import Arc
from cachelaw_spec.policy.operations import Access
from cachelaw_spec.policy.order import Entry, Keys, Queue, find, trimmed, weight, without
from cachelaw_spec.policy.single_queue import DeepestLru, Lru


class FrontScan(DeepestLru):
    """The ordered dict of vLLM PR 3431: the most `tokens` at the front of the queue, looking no
    further than the first key that is newer than the choice so far."""

    def choose(self, candidates: Queue) -> Entry:
        choice = candidates[0]
        for entry in candidates:
            if entry.rank[0] > choice.rank[0]:
                break
            if entry.rank[1] < choice.rank[1]:
                choice = entry
        return choice


class LruByRelease(Lru):
    """LRU in which unpinning a key counts as an access."""

    def unpin(self, key: str) -> Self:
        return self.hit(Access(key))


class VllmArc(Arc):
    """ARC as in vLLM's offloading: a ghost moves the target but returns to the first list, which
    evicts from the target rounded down. Each list of ghosts is as long as the capacity."""

    def see(self, access: Access) -> Self:
        recent = _to_back(self.recent_ghosts, access.key)
        frequent = _to_back(self.frequent_ghosts, access.key)
        target = self.adapted(access.key).target
        return replace(self, recent_ghosts=recent, frequent_ghosts=frequent, target=target)

    def expect(self, access: Access) -> Self:
        return self

    def insert(self, access: Access) -> Self:
        recent = (*self.recent, Entry(access.key, access.size))
        return replace(self.without_ghost(access.key), recent=recent)

    def evict(self, protected: Keys) -> tuple[Self, str]:
        arc, victim = super().evict(protected)
        recent = trimmed(arc.recent_ghosts, self.capacity)
        frequent = trimmed(arc.frequent_ghosts, self.capacity)
        return replace(arc, recent_ghosts=recent, frequent_ghosts=frequent), victim

    def recent_gives(self) -> bool:
        return weight(self.recent) >= int(self.target)


def _to_back(queue: Queue, key: str) -> Queue:
    entry = find(queue, key)
    return (*without(queue, key), entry) if entry else queue
