"""Drawing the next steps of senders, receivers, the evictor and the clock."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec.shared import (
    Abort,
    Begin,
    Commit,
    Config,
    Crash,
    Evict,
    Lookup,
    Offer,
    Read,
    Release,
    Reset,
    Stall,
    Tick,
    Touch,
    Traits,
)
from cachelaw_spec.shared.model import State

ACTORS = ("p", "q", "r")
REQUESTS = ("x", "y")
# Out of alphabetical order, so that an order by key is not also the order of first use.
KEYS = ("c", "a", "e", "b", "d")
ODD_KEYS = ("a\0", "a", "", "k" * 600 + "1", "k" * 600 + "2", "é")
"""Keys that run into each other, or past a limit, if they are used as a database's keys."""


@composite
def plans(draw: DrawFn, traits: Traits) -> Plan:
    capacity = pick(draw, (2, 3, 4, 4, 6))
    config = Config(
        capacity,
        max_item=pick(draw, (2, 3, 8)),
        min_age=pick(draw, (0, 0, 1, 2, 3)),
        grace=pick(draw, (0, 1, 2, 3)),
        evict_from=pick(draw, (0, capacity // 2, capacity // 2, capacity)),
        batch=pick(draw, (1, 1, 2, 8)),
    )
    # Each feature is in this many histories of four.
    shares = {"lease": 3, "reset": 2, "crash": 2, "sizes": 3, "stall": traits.stalls, "odd keys": 1}
    features = (name for name, share in shares.items() if pick(draw, range(4)) < share)
    return Plan(config, frozenset(features))


class _Mover:
    def __init__(self, draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> None:
        self.draw, self.features, self.state = draw, plan.features, state
        self.keys = ODD_KEYS if "odd keys" in plan.features else KEYS
        self.next_value = len(steps)
        self.open = sorted(state.transactions)
        self.idle = [actor for actor in ACTORS if actor not in state.transactions]

    def choices(self) -> list[Callable[[], Operations]]:
        state, features = self.state, self.features
        weights = [
            (self.request, 6 * bool(self.idle)),
            (self.start, 3 * bool(self.idle)),
            (self.receive, 2 * bool(self.idle)),
            (self.go_on, 2 * len(self.open)),
            (self.finish, 2 * len(self.open)),
            (self.evict, 3),
            (self.tick, 3),
            (self.release, ("lease" in features) * (1 + 2 * bool(state.leases))),
            (self.crash, ("crash" in features) * (1 + bool(state.leases))),
            (self.reset, ("reset" in features) * (1 + bool(state.leases or self.open))),
            (self.stall, "stall" in features and not self.open),
        ]
        return [move for move, weight in weights for _ in range(weight)]

    def request(self) -> Operations:
        """A sender's whole transaction."""
        actor = pick(self.draw, self.idle)
        return *self.prepare(actor), self.commit(actor)

    def start(self) -> Operations:
        """A transaction left open, for others to overtake."""
        actor = pick(self.draw, self.idle)
        return (Begin(actor),) if one_in(self.draw, 3) else self.prepare(actor)

    def receive(self) -> Operations:
        actor = pick(self.draw, self.idle)
        return Begin(actor), self.read(actor), Abort(actor)

    def go_on(self) -> Operations:
        actor = pick(self.draw, self.open)
        transaction = self.state.transactions[actor]
        held = {i.key for i in transaction.snapshot if i.generation == transaction.generation}
        if one_in(self.draw, 3):
            return (self.entry(actor, held),)
        read = self.read(actor)
        return (Lookup(actor, read.key),) if one_in(self.draw, 3) else (read,)

    def finish(self) -> Operations:
        actor = pick(self.draw, self.open)
        return (Abort(actor) if one_in(self.draw, 5) else self.commit(actor),)

    def evict(self) -> Operations:
        return (*self.tick(), Evict()) if one_in(self.draw, 3) else (Evict(),)

    def tick(self) -> Operations:
        """To a boundary, or just short of it."""
        config = self.state.config
        return (
            Tick(max(1, pick(self.draw, (1, config.min_age - 1, config.min_age, config.grace)))),
        )

    def release(self) -> Operations:
        """Mostly a real lease, and else one released before, or another sender's."""
        holders = sorted(lease.holder for lease in self.state.leases if lease.holder)
        if holders and not one_in(self.draw, 4):
            return (Release(*pick(self.draw, holders)),)
        return (Release(pick(self.draw, ACTORS), pick(self.draw, REQUESTS)),)

    def crash(self) -> Operations:
        holders = sorted(lease.holder[0] for lease in self.state.leases if lease.holder)
        crash = Crash(pick(self.draw, [*holders, *self.open] or ACTORS))
        return (crash, Evict()) if one_in(self.draw, 2) else (crash,)

    def reset(self) -> Operations:
        return (Reset(),)

    def stall(self) -> Operations:
        actor = pick(self.draw, ACTORS)
        return Begin(actor), Stall(actor)

    def prepare(self, actor: str) -> Operations:
        held = {item.key for item in self.state.items if item.generation == self.state.generation}
        count = pick(self.draw, (1, 1, 2, 2, 3))
        return Begin(actor), *(self.entry(actor, held) for _ in range(count))

    def entry(self, actor: str, held: set[str]) -> Any:
        """Every offer has a value of its own, so that any mix-up shows."""
        key = pick(self.draw, self.keys)
        if key in held and not one_in(self.draw, 4):
            return Touch(actor, key)
        self.next_value += 1
        size = pick(self.draw, (1, 1, 1, 2, 2, 3, 4)) if "sizes" in self.features else 1
        return Offer(actor, key, self.next_value, size)

    def commit(self, actor: str) -> Commit:
        leases = "lease" in self.features and one_in(self.draw, 2)
        return Commit(actor, pick(self.draw, REQUESTS) if leases else None)

    def read(self, actor: str) -> Read:
        """Most often of what has come or gone since the snapshot."""
        state = self.state
        snapshot = state.transactions[actor].snapshot if actor in self.open else state.items
        items = sorted(snapshot ^ state.items) * 2 + sorted(snapshot)
        if items and not one_in(self.draw, 4):
            item = pick(self.draw, items)
            earlier = item.generation > 0 and one_in(self.draw, 4)
            return Read(actor, item.key, item.generation - earlier)
        return Read(actor, pick(self.draw, self.keys), pick(self.draw, range(state.generation + 1)))


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    return pick(draw, _Mover(draw, plan, state, steps).choices())()


def probes(state: State, _steps: Sequence[Step]) -> Iterator[Operations]:
    """End every request and read the order off. Then all the space must have come back."""
    config = state.config
    holders = sorted({lease.holder for lease in state.leases if lease.holder})
    yield (
        *(Abort(actor) for actor in sorted(state.transactions)),
        *(Release(*holder) for holder in holders),
        Evict(),
        Tick(max(1, config.min_age, config.grace)),
        *(Evict(),) * min(3, len(state.stored)),
        Begin(ACTORS[0]),
        Offer(ACTORS[0], "last", size=min(config.capacity, config.max_item)),
        Commit(ACTORS[0]),
    )
