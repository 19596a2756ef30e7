"""What a shared cache holds, and what it may not take away.

API servers (*senders*) turn images, audio and video into tensors, which engine workers
(*receivers*) need. A sender commits them to a cache that all processes of the host share, and its
request then carries only a *reference* to each. The request may wait long before a receiver reads
them, and fails if one has gone by then. Two promises guard against that.

The **minimum age** protects every item for a while. An item is *used* whenever a commit answers
with a reference to it, be it new or a hit. To read it is not a use. Until its last use is `min_age`
ticks old, nothing evicts it, however full the cache: a new item is then not stored, and its request
has to carry it. At exactly that age the promise ends. It does not hold against a reset. A *tick* is
the unit of the cache's clock, whatever its length.

A **lease** protects an item for one request, however long that takes. A commit that names a request
leases all the items that it answers with a reference. They outlast eviction and reset until the
same sender releases that request. Reading ends no lease, since a preempted request reads again.
A sender that dies can release nothing, so its leases hold for `grace` more ticks.

An item with neither protection is *eligible*: it may be evicted, but need not be.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation, operation_name
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.shared.operations import Config, Item, Operation, Reference, Reset, total
from cachelaw_spec.shared.traits import Traits
from cachelaw_spec.shared.transactions import Transaction


class Stored(NamedTuple):
    item: Item
    age: int = 0
    """The ticks since its last use."""


class Lease(NamedTuple):
    reference: Reference
    holder: tuple[str, str] | None
    """A sender and its request. None once the sender is dead."""
    dead_for: int = 0
    noticed_for: int | None = None
    """The ticks since a round of the evictor first saw the sender dead."""


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    generation: int = 0
    """How many resets there have been. An item of an older generation lives only by a lease."""
    stored: tuple[Stored, ...] = ()
    """The live items, the least recently used first."""
    leases: frozenset[Lease] = frozenset()
    transactions: FrozenMap[str, Transaction] = field(default_factory=FrozenMap)
    stalled_by: str | None = None
    """The actor behind whose snapshot the free pages have run out."""

    @property
    def items(self) -> frozenset[Item]:
        return frozenset(stored.item for stored in self.stored)

    @property
    def used(self) -> int:
        return total(stored.item for stored in self.stored)

    @property
    def promised(self) -> frozenset[Reference]:
        """What must stay: it is leased to a sender that lives, or died within the grace period."""
        grace = self.config.grace
        return frozenset(x.reference for x in self.leases if x.holder or x.dead_for < grace)

    @property
    def leased(self) -> frozenset[Reference]:
        """What a cache may treat as leased. That is more, while a death may be unnoticed."""
        return frozenset(lease.reference for lease in self.leases)

    def find(self, reference: Reference) -> Item | None:
        return next((s.item for s in self.stored if s.item.reference == reference), None)

    def eligible(self, spared: Iterable[Reference] = ()) -> list[Item]:
        """The items with the minimum age and no lease, the least recently used first."""
        kept = self.leased.union(spared)
        aged = [stored.item for stored in self.stored if stored.age >= self.config.min_age]
        return [i for i in aged if i.generation == self.generation and i.reference not in kept]

    def using(self, item: Item, sender: str, request: str | None) -> "State":
        """After a use: the item's age starts again, and a request gets a lease of its own."""
        others = (stored for stored in self.stored if stored.item.reference != item.reference)
        leases = self.leases
        if request is not None and self.traits.leases:
            leases |= {Lease(item.reference, (sender, request))}
        return replace(self, stored=(*others, Stored(item, age=0)), leases=leases)

    def releasing(self, sender: str, request: str) -> "State":
        """After a release. The leases of other requests, and of other senders, go on."""
        kept = (lease for lease in self.leases if lease.holder != (sender, request))
        return replace(self, leases=frozenset(kept))

    def without(self, items: Iterable[Item]) -> "State":
        gone = frozenset(items)
        return replace(self, stored=tuple(s for s in self.stored if s.item not in gone))


PROMISED_KEY_RESOLVES = Law(
    "shared.promised-key-resolves",
    "safety",
    "A leased item stays readable, through eviction and reset, until it is released "
    "or its sender has been dead for the grace period.",
    premise="a leased item is read, is reset, or has the minimum age when space is sought",
    needs="leases",
    harm="crash",
)
MINIMUM_AGE_HOLDS = Law(
    "shared.minimum-age-holds",
    "safety",
    "Only a reset removes an item whose last use is less than the minimum age ago.",
    premise="space is sought while such an item has no lease",
    harm="crash",
)


def check_promises(state: State, operation: Operation, gone: set[Item], crowded: bool) -> Evidence:
    """No protected item is among those that went. A law yielded alone was put to the test.

    `crowded` says that the operation had reason to seek space.
    """
    cause, promised = f"removed by {operation_name(type(operation))}", state.promised
    for item, age in state.stored:
        young = age < state.config.min_age and item.generation == state.generation
        if item.reference in promised:
            if isinstance(operation, Reset) or (crowded and not young):
                yield PROMISED_KEY_RESOLVES
            if item in gone:
                yield Violation(PROMISED_KEY_RESOLVES, cause, f"{item} stays", "it is gone")
        elif young:
            if crowded:
                yield MINIMUM_AGE_HOLDS
            if item in gone:
                expected = f"{item.key!r} stays until age {state.config.min_age}"
                yield Violation(MINIMUM_AGE_HOLDS, cause, expected, f"it went at age {age}")
