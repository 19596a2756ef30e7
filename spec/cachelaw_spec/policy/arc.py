"""The adaptive replacement cache of Megiddo and Modha. Its T1 is `recent`, and T2 `frequent`."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from cachelaw_spec.policy.operations import Access
from cachelaw_spec.policy.order import (
    Entry,
    Keys,
    Order,
    Queue,
    evictable,
    find,
    trimmed,
    weight,
    without,
)


@dataclass(frozen=True)
class Arc(Order):
    """LRU lists of keys used once and used again, each with ghosts. A ghost returns to the second
    list and moves the first's target, a real number. The first list evicts when over its target,
    or at it when a ghost of the second returns."""

    recent: Queue = ()
    frequent: Queue = ()
    recent_ghosts: Queue = ()
    frequent_ghosts: Queue = ()
    target: float = 0
    returning: Literal["recent", "frequent"] | None = None

    def expect(self, access: Access) -> Self:
        return self.adapted(access.key).without_ghost(access.key)

    def insert(self, access: Access) -> Self:
        """Add a key, and forget ghosts until the first list with its own is within the capacity,
        and all four lists within twice that."""
        entry = Entry(access.key, access.size)
        if self.returning:
            arc = replace(self, frequent=(*self.frequent, entry), returning=None)
        else:
            arc = replace(self, recent=(*self.recent, entry))
        recent_ghosts = trimmed(arc.recent_ghosts, arc.capacity - weight(arc.recent))
        room = 2 * arc.capacity - weight(arc.recent + arc.frequent + recent_ghosts)
        frequent_ghosts = trimmed(arc.frequent_ghosts, room)
        return replace(arc, recent_ghosts=recent_ghosts, frequent_ghosts=frequent_ghosts)

    def hit(self, access: Access) -> Self:
        (entry,) = (entry for entry in self.recent + self.frequent if entry.key == access.key)
        rest = self.remove(access.key)
        return replace(rest, frequent=(*rest.frequent, entry))

    def remove(self, key: str) -> Self:
        return replace(self, recent=without(self.recent, key), frequent=without(self.frequent, key))

    def evict(self, protected: Keys) -> tuple[Self, str]:
        """The victim becomes a ghost of its list. If one list is all protected, the other gives."""
        recent, frequent = evictable(self.recent, protected), evictable(self.frequent, protected)
        if recent and (self.recent_gives() or not frequent):
            victim, arc = recent[0], replace(self, recent_ghosts=(*self.recent_ghosts, recent[0]))
        else:
            victim = frequent[0]
            arc = replace(self, frequent_ghosts=(*self.frequent_ghosts, victim))
        return arc.remove(victim.key), victim.key

    def recent_gives(self) -> bool:
        excess = weight(self.recent) - self.target
        return excess > 0 or (excess == 0 and self.returning == "frequent")

    def adapted(self, key: str) -> Self:
        """A ghost shows that its list was too short. The rarer such ghosts, the larger the step."""
        recent, frequent = weight(self.recent_ghosts), weight(self.frequent_ghosts)
        if ghost := find(self.recent_ghosts, key):
            target = min(self.target + max(1, frequent / recent) * ghost.size, self.capacity)
            return replace(self, target=target, returning="recent")
        if ghost := find(self.frequent_ghosts, key):
            target = max(self.target - max(1, recent / frequent) * ghost.size, 0)
            return replace(self, target=target, returning="frequent")
        return self

    def without_ghost(self, key: str) -> Self:
        recent, frequent = without(self.recent_ghosts, key), without(self.frequent_ghosts, key)
        return replace(self, recent_ghosts=recent, frequent_ghosts=frequent)
