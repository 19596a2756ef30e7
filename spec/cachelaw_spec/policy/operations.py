"""What a caller asks of a policy, and what it sees in return."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """Room for `capacity` keys."""

    capacity: int

    def __post_init__(self) -> None:
        if self.capacity < 1:
            raise ValueError("capacity is at least 1")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Policies differ only in their order, which a profile states."""


@dataclass(frozen=True)
class Access:
    """Use a key. If it is absent, store it, evicting another if there is no room."""

    key: str


@dataclass(frozen=True)
class Remove:
    """Drop a key if it is there."""

    key: str


@dataclass(frozen=True)
class Evict:
    """Drop the key that the policy values least, if there is any."""


Operation = Access | Remove | Evict


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The cache after an operation."""

    hit: bool = False
    """For `Access` and `Remove`: the key was there."""
    resident: frozenset[str]
    """The keys now cached. Listing them must not count as a use."""
