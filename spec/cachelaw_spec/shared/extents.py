"""How our cache keeps the laws of `arena`, without knowing what a snapshot can reach.

The index numbers its writes, and lists each free page with the write that freed it. A snapshot
shows others only which write it saw last. A reservation and a view each *pin* their pages with a
lock, which the kernel drops when its holder dies. Reserved pages stay in the free list until they
are published, so a dead sender leaves nothing to clear up.
"""

from dataclasses import dataclass, field

from cachelaw_spec.contract import Contract, Profile
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.shared import arena
from cachelaw_spec.shared.arena import Config, Operation, Outcome, Pages
from cachelaw_spec.shared.traits import Traits
from cachelaw_spec.universal import universal_laws


@dataclass(frozen=True)
class Model:
    state: arena.State
    free: FrozenMap[int, int]
    """For each page outside the index, the write that freed it."""
    writes: int = 0
    readers: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """For each open snapshot, the last write that it saw."""

    @property
    def pinned(self) -> set[int]:
        reserved = {page for each in self.state.reservations.values() for page in each.pages}
        return reserved.union(*self.state.views.values())


def start(config: Config) -> Model:
    return Model(arena.State(config), FrozenMap(dict.fromkeys(range(config.pages), 0)))


def reusable(model: Model) -> list[int]:
    """The free pages that every snapshot has seen to be free, and that nobody pins."""
    oldest = min(model.readers.values(), default=model.writes)
    seen_free = {page for page, write in model.free.items() if write <= oldest}
    return sorted(seen_free - model.pinned)


def choose(pages: list[int], size: int) -> Pages:
    """Adjacent pages if there are such, or else any. Which of them is left to the cache."""
    choices = [tuple(pages[at : at + size]) for at in range(len(pages) - size + 1)]
    adjacent = [each for each in choices if each[-1] - each[0] == size - 1]
    return next(iter(adjacent + choices), ())


def step(model: Model, operation: Operation) -> tuple[Model, Outcome]:
    """The model after one operation, and the pages that a reservation gets."""
    state, outcome, write = model.state, Outcome(), model.writes + 1
    match operation:
        case arena.Reserve(size=size):
            outcome = Outcome(choose(reusable(model), size))
        case arena.Publish(actor) if state.reservations[actor].key not in state.index:
            free = model.free.without(state.reservations[actor].pages)
            model = replace(model, free=free, writes=write)
        case arena.Delete(key):
            free = model.free.updated(dict.fromkeys(state.index[key], write))
            model = replace(model, free=free, writes=write)
        case arena.Begin(actor):
            model = replace(model, readers=model.readers.updated({actor: model.writes}))
        case arena.End(actor) | arena.Crash(actor):
            model = replace(model, readers=model.readers.without([actor]))
    return replace(model, state=arena.advance(state, operation, outcome)), outcome


ARENA = Contract(
    name="arena",
    summary="The pages of the shared cache's large payloads: reservations, snapshots and views",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys(arena.OPERATIONS, Outcome),
    laws=(arena.REACHABLE_SPACE_IS_KEPT, arena.FREE_SPACE_IS_USABLE, *universal_laws("arena")),
    start=lambda config, _traits: arena.State(config),
    why_invalid=arena.why_invalid,
    judge=arena.judge,
    profiles={"extents": Profile("Ours: a dated free list, and pins.", Traits(), start, step)},
)
"""For the explorer only. It is not among the contracts that an engine is checked against."""
