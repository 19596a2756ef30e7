"""An encoder's outputs are kept while requests read them, and afterwards while there is room.

A multimodal model turns each image, video or sound into embeddings, which its decoder reads in
place of tokens. A long prompt takes several steps, and other requests may show the same image. So
the scheduler keeps a ledger of outputs, and the worker has the tensors.

               admit, allocate            last release
    absent  ------------------->  held  --------------->  idle
      ^  ^                        |  ^                    |  |
      |  +------- rollback -------+  +------ lookup ------+  |
      +---------------- evicted by an admit -----------------+

An entry is held by a request *at a position*, so an image that a prompt shows twice stays held
until both are released. Sizes count embeddings: held, idle and free room sum to the capacity.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.encoder import operations as op
from cachelaw_spec.frozen import FrozenMap


class Place(NamedTuple):
    """One occurrence of an item."""

    request: str
    position: int


@dataclass(frozen=True)
class Ledger:
    capacity: int
    reuses: bool
    requests: FrozenMap[str, tuple[op.Item, ...]] = field(default_factory=FrozenMap)
    entries: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The size of each key that a lookup can hit. Without reuse, there is none."""
    holders: frozenset[Place] = frozenset()
    uncomputed: frozenset[Place] = frozenset()
    """The holders that allocated in this step."""

    def item(self, place: Place) -> op.Item:
        return self.requests[place.request][place.position]

    def keys(self, places: Iterable[Place]) -> frozenset[str]:
        return frozenset(self.item(place).key for place in places)

    @property
    def idle_keys(self) -> frozenset[str]:
        return frozenset(self.entries) - self.keys(self.holders)

    @property
    def held(self) -> int:
        """With reuse, the holders of one item share its room."""
        items = [self.item(place) for place in self.holders]
        return sum(item.size for item in (set(items) if self.reuses else items))

    @property
    def free(self) -> int:
        return self.capacity - (sum(self.entries.values()) if self.reuses else self.held)

    def allocations(self, request: str) -> frozenset[Place]:
        """What a rollback of the request would undo."""
        return frozenset(place for place in self.uncomputed if place.request == request)

    def held_by(self, place: Place) -> "Ledger":
        return replace(self, holders=self.holders | {place})

    def released(self, places: Collection[Place]) -> "Ledger":
        gone = frozenset(places)
        return replace(self, holders=self.holders - gone, uncomputed=self.uncomputed - gone)

    def without(self, keys: Iterable[str]) -> "Ledger":
        """With these entries gone, whoever held them."""
        if not (gone := self.entries.keys() & keys):
            return self
        places = [place for place in self.holders if self.item(place).key in gone]
        return replace(self.released(places), entries=self.entries.without(gone))


def follow(ledger: Ledger, operation: op.Operation, observation: op.Space) -> Ledger:
    """The ledger after a step, taking the cache at its word where that can be true."""
    match operation, observation:
        case op.Arrive(request, items), _:
            return replace(ledger, requests=ledger.requests.updated({request: items}))
        case op.Lookup(request, position), op.Found(hit=hit):
            item = ledger.item(place := Place(request, position))
            if ledger.entries.get(item.key) == item.size:
                return ledger.held_by(place) if hit else ledger.without([item.key])
        case op.Admit(), op.Admission(evicted=evicted):
            return ledger.without(evicted)
        case op.Allocate(request, position), _:
            item = ledger.item(place := Place(request, position))
            entries = ledger.entries.updated({item.key: item.size} if ledger.reuses else {})
            return replace(
                ledger.held_by(place), entries=entries, uncomputed=ledger.uncomputed | {place}
            )
        case op.Release(request, position), _:
            return ledger.released([Place(request, position)])
        case op.ReleaseAll(request), _:
            return ledger.released([place for place in ledger.holders if place.request == request])
        case op.Rollback(request), op.Undone(undone=True):
            places = ledger.allocations(request)
            return ledger.released(places).without(ledger.keys(places))
        case op.EndStep(), _:
            return replace(ledger, uncomputed=frozenset())
        case op.Reset(), _:
            return Ledger(ledger.capacity, ledger.reuses, ledger.requests)
    return ledger


HIT_IS_SOUND = Law(
    "encoder.hit-is-sound",
    "safety",
    "A lookup hits only a key that was allocated and has not been evicted, rolled back or reset.",
    premise="a lookup of a key that is not cached",
    harm="wrong-data",
)
KEY_HAS_ONE_SIZE = Law(
    "encoder.key-has-one-size",
    "safety",
    "A lookup never hits an entry of another size.",
    premise="a lookup of a key that is cached with another size",
    needs="reuses_and_checks_sizes",
    harm="wrong-data",
)
HELD_IS_KEPT = Law(
    "encoder.held-is-kept",
    "safety",
    "An entry stays until every position that holds it is released.",
    premise="room is wanted, or its key is looked up, while an entry is held",
    needs="reuses_and_reserves",
    harm="crash",
)
CACHED_IS_FOUND = Law(
    "encoder.cached-is-found",
    "progress",
    "A lookup of an idle entry hits.",
    premise="such a lookup",
    needs="reuses",
    harm="waste",
)


def check_lookup(ledger: Ledger, item: op.Item, hit: bool) -> Evidence:
    """A lookup hits exactly the entries. The law at stake depends on the state of the key."""
    size = ledger.entries.get(item.key)
    if size is None:
        law, cause = HIT_IS_SOUND, "a hit on a key that is not cached"
    elif size != item.size:
        law, cause = KEY_HAS_ONE_SIZE, "a hit on an entry of another size"
    elif item.key in ledger.idle_keys:
        law, cause = CACHED_IS_FOUND, "a miss on an idle entry"
    else:
        law, cause = HELD_IS_KEPT, "a miss on a held entry"
    yield law
    if hit != (size == item.size):
        yield Violation(law, cause, *(("a miss", "a hit") if hit else ("a hit", "a miss")))
