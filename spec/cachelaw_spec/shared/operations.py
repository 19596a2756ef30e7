"""What senders, receivers, the evictor and the clock do, and what is seen in return.

Each operation is one atomic step. An actor is a process with at most one open transaction. An
item's value is a number that stands for both its payload and its metadata.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

MAX_SIZE = 256
MAX_TICKS = 10**6
TORN = -1
"""What an adapter reports for bytes that are no whole value."""
Reference = tuple[int, str]
"""A generation and a key."""


def _require(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} is from {low} to {high}")


@dataclass(frozen=True)
class Config:
    """Sizes are in a unit of the adapter's choosing, and times in ticks."""

    capacity: int
    max_item: int = MAX_SIZE
    min_age: int = 0
    """For how long after its last use an item is safe from eviction."""
    grace: int = 0
    """How long the leases of a dead sender last."""
    evict_from: int = 0
    """The evictor works while the live items add up to at least this."""
    batch: int = 1
    """A round of the evictor ends once it has evicted this much."""

    def __post_init__(self) -> None:
        for name in ("capacity", "max_item", "batch"):
            _require(name, getattr(self, name), 1, MAX_SIZE)
        for name in ("min_age", "grace"):
            _require(name, getattr(self, name), 0, MAX_TICKS)
        _require("evict_from", self.evict_from, 0, self.capacity)


@dataclass(frozen=True)
class Begin:
    """Open a transaction, which takes a snapshot."""

    actor: str


@dataclass(frozen=True)
class Lookup:
    """Read a key's metadata from the snapshot. This is not a use."""

    actor: str
    key: str


@dataclass(frozen=True)
class Touch:
    """Queue a use of a key that the snapshot has: a hit."""

    actor: str
    key: str


@dataclass(frozen=True)
class Offer:
    """Queue an item to be stored."""

    actor: str
    key: str
    value: int = 0
    size: int = 1

    def __post_init__(self) -> None:
        _require("value", self.value, 0, 2**31)
        _require("size", self.size, 1, MAX_SIZE)


@dataclass(frozen=True)
class Commit:
    """Apply the queue and end the transaction. With a `request`, lease the items to it."""

    actor: str
    request: str | None = None


@dataclass(frozen=True)
class Abort:
    """End the transaction and drop its queue, as a receiver or an exception does."""

    actor: str


@dataclass(frozen=True)
class Read:
    """Resolve a reference in the snapshot, to its payload or to nothing."""

    actor: str
    key: str
    generation: int = 0

    def __post_init__(self) -> None:
        _require("generation", self.generation, 0, 2**31)


@dataclass(frozen=True)
class Release:
    """End the leases that this sender took for a request, if there are any."""

    actor: str
    request: str


@dataclass(frozen=True)
class Evict:
    """One round of the evictor: it notes dead senders, ends their overdue leases, and evicts."""


@dataclass(frozen=True)
class Reset:
    """Start a new generation."""


@dataclass(frozen=True)
class Crash:
    """The actor dies. Its name then stands for a new process."""

    actor: str


@dataclass(frozen=True)
class Stall:
    """The actor's snapshot, the only one open, outlasts so many writes that free pages run out."""

    actor: str
    needs = "stalls"


@dataclass(frozen=True)
class Tick:
    """Time passes."""

    ticks: int = 1

    def __post_init__(self) -> None:
        _require("ticks", self.ticks, 1, MAX_TICKS)


InTransaction = Lookup | Touch | Offer | Commit | Abort | Read | Stall
Operation = Begin | InTransaction | Release | Evict | Reset | Crash | Tick
OPERATIONS: tuple[type, ...] = get_args(Operation)


@dataclass(frozen=True, order=True)
class Item:
    generation: int
    key: str
    value: int
    size: int

    @property
    def reference(self) -> Reference:
        return self.generation, self.key


def total(items: Iterable[Item]) -> int:
    return sum(item.size for item in items)


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A commit's decision on one touch or offer. Exactly one field is set."""

    generation: int | None = None
    """With the key, the reference to send."""
    inline: int | None = None
    """The payload to send instead."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    value: int | None = None
    """For `Lookup` and `Read`. None is a miss."""
    answers: tuple[Answer, ...] = ()
    """For `Commit`, in the order of the queue."""
    items: frozenset[Item] = frozenset()
    """The live items after the operation. Listing them must not count as a use."""
    orphans: int = 0
    """Chunks that belong to no item, items that lack a chunk, and the like."""
