"""Our profile: a commit decides, leases protect, and a reset is a barrier."""

from cachelaw_spec.contract import Profile
from cachelaw_spec.shared import operations as op
from cachelaw_spec.shared.effects import advance
from cachelaw_spec.shared.model import State
from cachelaw_spec.shared.operations import Answer, Item, Operation, Outcome, Reference, total
from cachelaw_spec.shared.traits import Traits
from cachelaw_spec.shared.transactions import Transaction

TRAITS = Traits(stalls=True)


def step(before: State, operation: Operation) -> tuple[State, Outcome]:
    """The state after one operation, and what our cache answers."""
    state = _without_garbage(advance(before, operation))
    found: Item | None = None
    answers: tuple[Answer, ...] = ()
    match operation:
        case op.Lookup(actor, key):
            found = state.transactions[actor].find(key)
        case op.Read(actor, key, generation):
            found = state.transactions[actor].find(key, generation)
        case op.Commit(actor):
            state, answers = _commit(state, before.transactions[actor], operation)
        case op.Evict() if state.stalled_by is None:
            excess = min(state.config.batch, state.used - state.config.evict_from + 1)
            state = state.without(first_to_reach(state.eligible(), excess))
    value = found.value if found else None
    return state, Outcome(value=value, answers=answers, items=state.items)


def _without_garbage(state: State) -> State:
    """An item of an older generation goes as soon as it has no lease."""
    old = (item for item in state.items if item.generation != state.generation)
    return state.without(item for item in old if item.reference not in state.leased)


def _commit(
    state: State, transaction: Transaction, commit: op.Commit
) -> tuple[State, tuple[Answer, ...]]:
    """A touch whose item has gone is admitted like an offer."""
    items = [queued.item for queued in transaction.queue]
    if transaction.generation != state.generation or state.stalled_by is not None:
        return state, tuple(Answer(inline=item.value) for item in items)
    named = {item.reference for item in items}
    answers = []
    for item in items:
        first = state.find(item.reference)
        victims = [] if first else _victims(state, item, named)
        if victims is None:
            answers.append(Answer(inline=item.value))
        else:
            state = state.without(victims).using(first or item, commit.actor, commit.request)
            answers.append(Answer(generation=state.generation))
    return state, tuple(answers)


def _victims(state: State, item: Item, spared: set[Reference]) -> list[Item] | None:
    """What has to go for the item to fit. None if it cannot be made to."""
    excess = state.used + item.size - state.config.capacity
    victims = first_to_reach(state.eligible(spared), excess)
    return victims if item.size <= state.config.max_item and total(victims) >= excess else None


def first_to_reach(items: list[Item], amount: int) -> list[Item]:
    """The fewest items from the front whose sizes add up to the amount, or else all."""
    counts = (count for count in range(len(items)) if total(items[:count]) >= amount)
    return items[: next(counts, len(items))]


PROFILE = Profile(
    "Ours. A commit admits its queue in order and evicts no more than it must. "
    "A round stops after a batch, or below the threshold. While stalled, nothing is written.",
    TRAITS,
    lambda config: State(config, TRAITS),
    step,
)
