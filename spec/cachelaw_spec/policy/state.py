"""What a cache holds, whatever its policy, and what a caller may ask of it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from cachelaw_spec.contract import is_offered
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.policy.operations import Access, Config, Operation, Pin, Remove, Traits, Unpin


class Item(NamedTuple):
    size: int = 1
    value: int = 0
    young_until: int = 0


@dataclass(frozen=True)
class Contents:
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

    def lacks_room(self, size: int) -> bool:
        return self.used + size > self.config.capacity

    def could_fit(self, size: int) -> bool:
        """Whether evicting all that may be evicted would make room."""
        return size + sum(self.items[key].size for key in self.protected) <= self.config.capacity

    def at(self, operation: Operation) -> "Contents":
        """The same keys, at the time of an operation."""
        if isinstance(operation, Access) and self.config.min_age_ticks:
            return replace(self, now=max(self.now, operation.time))
        return self

    def after(self, operation: Operation, resident: frozenset[str]) -> "Contents":
        """The contents once an operation has left these keys in the cache."""
        items, pinned = {key: self.items.get(key, Item()) for key in resident}, self.pinned
        match operation:
            case Access(key) if key in resident:
                size, value, _ = self.items.get(key, Item(operation.size, operation.value))
                items[key] = Item(size, value, self.now + self.config.min_age_ticks)
            case Pin(key):
                pinned |= {key}
            case Unpin(key):
                pinned -= {key}
        return Contents(self.config, FrozenMap(items), pinned & resident, self.now)


class Arrival(NamedTuple):
    key: str
    time: int
    tokens: int


@dataclass(frozen=True)
class State:
    """What the judge knows."""

    traits: Traits
    contents: Contents
    arrivals: tuple[Arrival, ...] = ()
    """For a block evictor, its keys in the order of their last accesses."""

    @property
    def in_order(self) -> bool:
        """The precondition of an evictor that looks only at the front of its queue."""
        times = [arrival.time for arrival in self.arrivals]
        return times == sorted(times)


def start(config: Config, traits: Traits) -> State:
    return State(traits, Contents(config))


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    traits, contents = state.traits, state.contents
    if contents.config.min_age_ticks and not traits.min_age:
        return "a minimum age needs the trait `min_age`"
    if not isinstance(operation, Access) and not is_offered(type(operation), traits):
        return f"it needs the trait `{operation.needs}`"
    match operation:
        case Access(size=size) if size != 1 and not traits.sizes:
            return "a size other than 1 needs the trait `sizes`"
        case Remove(key) | Pin(key) if key in contents.pinned:
            return f"{key!r} is pinned"
        case Unpin(key) if key in contents.items and key not in contents.pinned:
            return f"{key!r} is not pinned"
    return None
