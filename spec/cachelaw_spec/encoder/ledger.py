"""What is in an encoder cache and who holds it, given the answers so far."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachelaw_spec.encoder.operations import (
    Admission,
    Admit,
    Allocate,
    Arrive,
    EndStep,
    Found,
    Item,
    Lookup,
    Operation,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
    Space,
    Undone,
)
from cachelaw_spec.frozen import FrozenMap


class Place(NamedTuple):
    """One occurrence of an item."""

    request: str
    position: int


@dataclass(frozen=True)
class Ledger:
    capacity: int
    reuses: bool
    requests: FrozenMap[str, tuple[Item, ...]] = field(default_factory=FrozenMap)
    entries: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The size of each key that a lookup can hit. Without reuse, there is none."""
    holders: frozenset[Place] = frozenset()
    uncomputed: frozenset[Place] = frozenset()
    """The holders that allocated in this step."""

    def item(self, place: Place) -> Item:
        return self.requests[place.request][place.position]

    def keys(self, places: Iterable[Place]) -> frozenset[str]:
        return frozenset(self.item(place).key for place in places)

    @property
    def idle_keys(self) -> frozenset[str]:
        return frozenset(self.entries) - self.keys(self.holders)

    @property
    def held(self) -> int:
        items = [self.item(place) for place in self.holders]
        return sum(item.size for item in (set(items) if self.reuses else items))

    @property
    def free(self) -> int:
        return self.capacity - (sum(self.entries.values()) if self.reuses else self.held)

    def allocations(self, request: str) -> frozenset[Place]:
        """What a rollback of the request would undo."""
        return frozenset(place for place in self.uncomputed if place.request == request)

    def others_rely_on(self, request: str) -> bool:
        """Whether another request has hit something that this one allocated in this step."""
        others = self.keys(place for place in self.holders if place.request != request)
        return self.reuses and bool(others & self.keys(self.allocations(request)))

    def released(self, places: Collection[Place]) -> "Ledger":
        return replace(
            self,
            holders=self.holders.difference(places),
            uncomputed=self.uncomputed.difference(places),
        )

    def without(self, keys: Iterable[str]) -> "Ledger":
        """With these entries gone, whoever held them."""
        if not (gone := self.entries.keys() & keys):
            return self
        places = [place for place in self.holders if self.item(place).key in gone]
        return replace(self.released(places), entries=self.entries.without(gone))


def follow(ledger: Ledger, operation: Operation, observation: Space) -> Ledger:
    """The ledger after a step, taking the cache at its word where that can be true."""
    match operation, observation:
        case Arrive(request, items), _:
            return replace(ledger, requests=ledger.requests.updated({request: items}))
        case Lookup(request, position), Found(hit=hit):
            return _looked_up(ledger, Place(request, position), hit)
        case Admit(), Admission(evicted=evicted):
            return ledger.without(evicted)
        case Allocate(request, position), _:
            return _allocated(ledger, Place(request, position))
        case Release(request, position), _:
            return ledger.released([Place(request, position)])
        case ReleaseAll(request), _:
            return ledger.released([place for place in ledger.holders if place.request == request])
        case Rollback(request), Undone(undone=True):
            places = ledger.allocations(request)
            return ledger.released(places).without(ledger.keys(places))
        case EndStep(), _:
            return replace(ledger, uncomputed=frozenset())
        case Reset(), _:
            return Ledger(ledger.capacity, ledger.reuses, ledger.requests)
    return ledger


def _looked_up(ledger: Ledger, place: Place, hit: bool) -> Ledger:
    item = ledger.item(place)
    if ledger.entries.get(item.key) != item.size:
        return ledger
    return replace(ledger, holders=ledger.holders | {place}) if hit else ledger.without([item.key])


def _allocated(ledger: Ledger, place: Place) -> Ledger:
    item = ledger.item(place)
    return replace(
        ledger,
        entries=ledger.entries.updated({item.key: item.size} if ledger.reuses else {}),
        holders=ledger.holders | {place},
        uncomputed=ledger.uncomputed | {place},
    )
