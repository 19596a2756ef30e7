"""The state of a shared cache, and the steps that leave an engine no choice.

The judge and the profiles share these. Ages stop growing once they can no longer matter, so that
unbounded time makes only finitely many states.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.shared.operations import (
    Abort,
    Begin,
    Commit,
    Config,
    Crash,
    Evict,
    Item,
    Offer,
    Operation,
    Release,
    Reset,
    Stall,
    Tick,
    Touch,
)
from cachelaw_spec.shared.traits import Traits

Reference = tuple[int, str]
"""A generation and a key."""


class Stored(NamedTuple):
    item: Item
    age: int = 0


class Queued(NamedTuple):
    item: Item
    """What was offered, or for a touch what the snapshot has."""
    touch: bool


class Transaction(NamedTuple):
    generation: int
    snapshot: frozenset[Item]
    queue: tuple[Queued, ...] = ()

    def find(self, key: str, generation: int | None = None) -> Item | None:
        reference = self.generation if generation is None else generation, key
        return min((item for item in self.snapshot if item.reference == reference), default=None)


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
    def leased(self) -> frozenset[Reference]:
        """What a cache may still hold on to."""
        return frozenset(lease.reference for lease in self.leases)

    @property
    def promised(self) -> frozenset[Reference]:
        """What it must. Less than `leased` while a death may have gone unnoticed."""
        grace = self.config.grace
        return frozenset(x.reference for x in self.leases if x.holder or x.dead_for < grace)

    def find(self, reference: Reference) -> Item | None:
        return next((s.item for s in self.stored if s.item.reference == reference), None)

    def eligible(self, spared: Iterable[Reference] = ()) -> list[Item]:
        """What may be evicted, the least recently used first."""
        kept = self.leased.union(spared)
        aged = [stored.item for stored in self.stored if stored.age >= self.config.min_age]
        return [i for i in aged if i.generation == self.generation and i.reference not in kept]

    def without(self, items: Iterable[Item]) -> "State":
        gone = frozenset(items)
        return replace(self, stored=tuple(s for s in self.stored if s.item not in gone))

    def using(self, item: Item, actor: str, request: str | None) -> "State":
        """With the item stored as the one most recently used, and leased if there is a request."""
        others = (stored for stored in self.stored if stored.item.reference != item.reference)
        leases = self.leases
        if request is not None and self.traits.leases:
            leases |= {Lease(item.reference, (actor, request))}
        return replace(self, stored=(*others, Stored(item)), leases=leases)


def total(items: Iterable[Item]) -> int:
    return sum(item.size for item in items)


def advance(state: State, operation: Operation) -> State:
    """All that an operation does, but for storing, using and removing items."""
    match operation:
        case Begin(actor):
            return _with_transaction(state, actor, Transaction(state.generation, state.items))
        case Touch() | Offer():
            return _queue(state, operation)
        case Commit(actor) | Abort(actor):
            return _end_transaction(state, actor)
        case Release(actor, request):
            kept = (lease for lease in state.leases if lease.holder != (actor, request))
            return replace(state, leases=frozenset(kept))
        case Evict() if state.stalled_by is None:
            return _notice_the_dead(state)
        case Reset():
            return replace(state, generation=state.generation + 1)
        case Crash(actor):
            return _bury(_end_transaction(state, actor), actor)
        case Stall(actor):
            return replace(state, stalled_by=actor)
        case Tick(ticks):
            return _age(state, ticks)
    return state


def _with_transaction(state: State, actor: str, transaction: Transaction) -> State:
    return replace(state, transactions=state.transactions.updated({actor: transaction}))


def _queue(state: State, operation: Touch | Offer) -> State:
    transaction = state.transactions[operation.actor]
    item = transaction.find(operation.key)
    if isinstance(operation, Offer):
        item = Item(transaction.generation, operation.key, operation.value, operation.size)
    queued = () if item is None else (Queued(item, touch=isinstance(operation, Touch)),)
    longer = transaction._replace(queue=transaction.queue + queued)
    return _with_transaction(state, operation.actor, longer)


def _end_transaction(state: State, actor: str) -> State:
    stalled_by = None if state.stalled_by == actor else state.stalled_by
    return replace(state, transactions=state.transactions.without([actor]), stalled_by=stalled_by)


def _bury(state: State, actor: str) -> State:
    own = {lease for lease in state.leases if lease.holder and lease.holder[0] == actor}
    orphaned = {lease._replace(holder=None) for lease in own}
    return replace(state, leases=(state.leases - own) | orphaned)


def _notice_the_dead(state: State) -> State:
    dead = {lease for lease in state.leases if lease.holder is None}
    noticed = {lease._replace(noticed_for=lease.noticed_for or 0) for lease in dead}
    lasting = {lease for lease in noticed if lease.noticed_for != state.config.grace}
    return replace(state, leases=(state.leases - dead) | lasting)


def _age(state: State, ticks: int) -> State:
    grace, oldest = state.config.grace, max(1, state.config.min_age)

    def older(lease: Lease) -> Lease:
        noticed = None if lease.noticed_for is None else min(grace, lease.noticed_for + ticks)
        return lease._replace(dead_for=min(grace, lease.dead_for + ticks), noticed_for=noticed)

    return replace(
        state,
        stored=tuple(Stored(item, min(oldest, age + ticks)) for item, age in state.stored),
        leases=frozenset(lease if lease.holder else older(lease) for lease in state.leases),
    )
