"""What a caller asks of a policy, and what it sees in return."""

from dataclasses import KW_ONLY, dataclass, field

from cachelaw_spec.contract import trait


@dataclass(frozen=True)
class Config:
    """Room for keys whose sizes sum to `capacity`."""

    capacity: int
    min_age_ticks: int = 0
    """A key is young for this long after an access, by the latest `time` that any access gave."""

    def __post_init__(self) -> None:
        if self.capacity < 1 or self.min_age_ticks < 0:
            raise ValueError("capacity is at least 1, and min_age_ticks at least 0")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a cache can do. The defaults need only `access`, `remove` and `evict`."""

    removes: bool = trait(True, "It has `remove`.")
    evicts_on_demand: bool = trait(True, "It has `evict`.")
    pins: bool = trait(False, "It has `pin` and `unpin`.")
    sizes: bool = trait(False, "It takes keys of any `size`, and reports the space `used`.")
    values: bool = trait(False, "It reports the stored `value` of a hit or of a victim.")
    min_age: bool = trait(False, "It honours the configuration's `min_age_ticks`.")
    by_time: bool = trait(
        False, "It evicts by `time` and `tokens`, if keys arrive in order of time. Ties are free."
    )
    by_time_in_any_order: bool = trait(False, "It does so in whatever order they arrive.")
    touches: bool = trait(False, "It has `touch`.")
    peeks: bool = trait(False, "It has `peek`.")
    overwrites: bool = trait(False, "It has `overwrite`.")
    clears: bool = trait(False, "It has `clear`.")
    counts: bool = trait(False, "It reports its `lookups` and `hits`.")

    def __post_init__(self) -> None:
        if (self.touches or self.overwrites) and (self.by_time or self.by_time_in_any_order):
            raise ValueError("`touch` and `overwrite` give no time, so they cannot go by time")

    @property
    def names_keys(self) -> bool:
        """Whether there is an operation that takes a key and does not store it."""
        return self.removes or self.pins or self.touches or self.peeks or self.overwrites


@dataclass(frozen=True)
class Access:
    """Use a key. If it is absent and can fit, store it, evicting others until there is room.

    A hit keeps the size, value and tokens that the key was stored with. From `time` on, the fields
    are hints, which a policy that does not go by them ignores.
    """

    key: str
    _: KW_ONLY
    size: int = 1
    value: int = 0
    time: int = 0
    """When the key was used. It may lie before that of an earlier access."""
    tokens: int = 0
    """The length of the prefix that ends in this block."""
    priority: int | None = None
    lasts: int | None = None
    """For how many ticks the priority holds. None is for ever."""
    next_use: int | None = None
    """When the key will be used again. None is never."""

    def __post_init__(self) -> None:
        if self.size < 1 or self.time < 0:
            raise ValueError("size is at least 1, and time at least 0")
        if self.lasts is not None and (self.priority is None or self.lasts < 1):
            raise ValueError("lasts is at least 1, and comes with a priority")


@dataclass(frozen=True)
class Remove:
    """Drop a key if it is there. It must not be pinned."""

    key: str
    needs = "removes"


@dataclass(frozen=True)
class Evict:
    """Drop the key that the policy values least, among those neither pinned nor young."""

    needs = "evicts_on_demand"


@dataclass(frozen=True)
class Pin:
    """If the key is there, keep it until it is unpinned. It must not be pinned already."""

    key: str
    needs = "pins"


@dataclass(frozen=True)
class Unpin:
    """Let a pinned key be evicted again. The key must be pinned, or absent."""

    key: str
    needs = "pins"


@dataclass(frozen=True)
class Touch:
    """If the key is there, move it in the order as a hit without hints would."""

    key: str
    needs = "touches"


@dataclass(frozen=True)
class Peek:
    """Read a key's value if it is there, which is not a use."""

    key: str
    needs = "peeks"


@dataclass(frozen=True)
class Overwrite:
    """If the key is there, give it another value of the same size, and touch it."""

    key: str
    value: int
    needs = "overwrites"


@dataclass(frozen=True)
class Clear:
    """Drop every key, pinned or not. The cache is then as new."""

    needs = "clears"


Operation = Access | Remove | Evict | Pin | Unpin | Touch | Peek | Overwrite | Clear


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The cache after an operation."""

    hit: bool = False
    """The operation's key was there."""
    resident: frozenset[str]
    """The keys now cached. Listing them must not count as a use."""
    used: int | None = field(default=None, metadata={"optional": True})
    """The space in use, by the cache's own count."""
    value: int | None = field(default=None, metadata={"optional": True})
    """What was stored with the key that `Access` or `Peek` hit, or that `Evict` dropped."""
    lookups: int | None = field(default=None, compare=False, metadata={"optional": True})
    """By how much the cache's own count of lookups grew."""
    hits: int | None = field(default=None, compare=False, metadata={"optional": True})
    """By how much its count of hits grew."""
