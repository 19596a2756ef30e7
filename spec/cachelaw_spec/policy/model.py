"""A cache of bounded size has to choose which key to give up.

An access to a key that is there is a hit. An access to any other stores it, after evicting keys
until there is room. Which keys go is the *policy*, and the laws leave that free: they compare only
the keys before an operation with those after it. A profile fixes the choice.

Some keys are *protected* from eviction: those that the caller has pinned, and those that were used
within the minimum age. A new key that cannot fit beside them is refused, and nothing is evicted.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation, operation_name
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.policy import operations as op
from cachelaw_spec.policy.operations import Access, Config, Operation


class Item(NamedTuple):
    size: int = 1
    value: int = 0
    young_until: int = 0


@dataclass(frozen=True)
class Contents:
    """What a cache holds, whatever its policy."""

    config: Config
    items: FrozenMap[str, Item] = FrozenMap()  # noqa: RUF009
    pinned: frozenset[str] = frozenset()
    now: int = 0
    """The latest time that an access gave. It is kept only where there is a minimum age."""

    @property
    def resident(self) -> frozenset[str]:
        return frozenset(self.items)

    @property
    def used(self) -> int:
        return sum(item.size for item in self.items.values())

    @property
    def young(self) -> frozenset[str]:
        return frozenset(key for key, item in self.items.items() if self.now < item.young_until)

    @property
    def protected(self) -> frozenset[str]:
        return self.pinned | self.young

    def needs_room(self, operation: Operation) -> bool:
        """Whether this is an access to a new key that is larger than the free space."""
        if not isinstance(operation, Access) or operation.key in self.items:
            return False
        return self.used + operation.size > self.config.capacity

    def could_fit(self, size: int) -> bool:
        """Whether evicting all that may be evicted would make room."""
        return size + sum(self.items[key].size for key in self.protected) <= self.config.capacity

    def staying(self, operation: Operation) -> frozenset[str]:
        """The keys that the caller does not ask to be dropped."""
        if isinstance(operation, op.Remove):
            return self.resident - {operation.key}
        return frozenset() if isinstance(operation, op.Clear) else self.resident

    def at(self, operation: Operation) -> "Contents":
        """The same keys, at the time of an operation."""
        if isinstance(operation, Access) and self.config.min_age_ticks:
            return replace(self, now=max(self.now, operation.time))
        return self

    def after(self, operation: Operation, resident: frozenset[str]) -> "Contents":
        """The contents once an operation has left these keys. A hit keeps its size and value."""
        items, pinned = {key: self.items.get(key, Item()) for key in resident}, self.pinned
        match operation:
            case Access(key) if key in resident:
                size, value, _ = self.items.get(key, Item(operation.size, operation.value))
                items[key] = Item(size, value, self.now + self.config.min_age_ticks)
            case op.Overwrite(key, value) if key in resident:
                items[key] = items[key]._replace(value=value)
            case op.Pin(key):
                pinned |= {key}
            case op.Unpin(key):
                pinned -= {key}
        return Contents(self.config, FrozenMap(items), pinned & resident, self.now)


CAPACITY_HOLDS = Law(
    "policy.capacity-holds",
    "safety",
    "The sizes of the keys in the cache never sum to more than its capacity.",
    premise="a new key is larger than the free space",
    harm="leak",
)


def check_capacity(before: Contents, operation: Operation, after: Contents) -> Evidence:
    if before.needs_room(operation):
        yield CAPACITY_HOLDS
    if after.used > (capacity := before.config.capacity):
        observed = f"{sorted(after.resident)}, which take {after.used}"
        yield Violation(CAPACITY_HOLDS, "too many keys", f"at most {capacity}", observed)


HIT_MEANS_RESIDENT = Law(
    "policy.hit-means-resident",
    "safety",
    "An operation reports a hit exactly when its key was in the cache.",
    premise="an operation on a key",
    harm="wrong-data",
)


def check_hit(before: Contents, operation: Operation, hit: bool) -> Evidence:
    if not isinstance(operation, op.Evict | op.Clear):
        yield HIT_MEANS_RESIDENT
        if hit != (operation.key in before.items):
            said, truth = ("hit", "miss") if hit else ("miss", "hit")
            yield Violation(HIT_MEANS_RESIDENT, f"false {said}", f"a {truth}", f"a {said}")


GONE_STAYS_GONE = Law(
    "policy.gone-stays-gone",
    "safety",
    "A key that was removed, evicted or never stored is absent until it is accessed.",
    premise="an operation on a cache that is not empty",
    harm="wrong-data",
)
ACCESSED_KEY_IS_KEPT = Law(
    "policy.accessed-key-is-kept",
    "progress",
    "A key that fits beside the pinned and young keys is in the cache right after it is accessed.",
    premise="an access to such a key",
    harm="waste",
)


def check_entries(before: Contents, operation: Operation, resident: frozenset[str]) -> Evidence:
    """The only key that enters is the one accessed, and it does enter if it can."""
    allowed = before.staying(operation)
    if isinstance(operation, Access):
        allowed |= {operation.key}
        if operation.key in before.items or before.could_fit(operation.size):
            yield ACCESSED_KEY_IS_KEPT
            if operation.key not in resident:
                texts = f"{operation.key!r} is resident", f"{sorted(resident)}"
                yield Violation(ACCESSED_KEY_IS_KEPT, "not kept", *texts)
    if before.items:
        yield GONE_STAYS_GONE
    if extra := resident - allowed:
        texts = f"no {sorted(extra)}", f"{sorted(resident)}"
        yield Violation(GONE_STAYS_GONE, cause_of(operation), *texts)


def cause_of(operation: Operation) -> str:
    return f"after {operation_name(type(operation))}"
