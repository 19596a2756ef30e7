"""A model of the cache in vLLM PR 30373, made from a description of its commit 3a190ad7.

That cache has no generations: here they only count its resets, and no decision looks at them. A
tick is one of its whole seconds. What it does once its map is full is not modelled.
"""

from dataclasses import replace

from cachelaw_spec.contract import Profile
from cachelaw_spec.shared import operations as op
from cachelaw_spec.shared.effects import advance
from cachelaw_spec.shared.leased import first_to_reach
from cachelaw_spec.shared.model import State
from cachelaw_spec.shared.operations import Answer, Item, Operation, Outcome, total
from cachelaw_spec.shared.traits import Traits
from cachelaw_spec.shared.transactions import Transaction

TRAITS = Traits(leases=False, reset_barrier=False, commit_decides=False, exact_order=False)


def step(before: State, operation: Operation) -> tuple[State, Outcome]:
    """The state after one operation, and what that cache answers."""
    state = advance(before, operation)
    found: Item | None = None
    answers: tuple[Answer, ...] = ()
    match operation:
        case op.Lookup(actor, key) | op.Read(actor, key):
            found = state.transactions[actor].find(key)
        case op.Commit(actor):
            state, answers = _commit(state, before.transactions[actor], actor)
        case op.Evict() if state.used >= state.config.evict_from:
            state = state.without(first_to_reach(state.eligible(), state.config.batch))
        case op.Reset():
            state = state.without(state.items)
    value = found.value if found else None
    return state, Outcome(value=value, answers=answers, items=state.items)


def _commit(state: State, transaction: Transaction, actor: str) -> tuple[State, tuple[Answer, ...]]:
    """Offers were judged on the snapshot, whatever their size. Touches are not judged at all."""
    had_room = total(transaction.snapshot) < state.config.capacity
    answers = []
    for item, touch in transaction.queue:
        if touch or (had_room and item.size <= state.config.max_item):
            current = replace(item, generation=state.generation)
            state = state.using(state.find(current.reference) or current, actor, None)
            answers.append(Answer(generation=state.generation))
        else:
            answers.append(Answer(inline=item.value))
    earlier = [stored for stored in state.stored if stored.age]
    this_second = sorted(stored for stored in state.stored if not stored.age)
    return replace(state, stored=(*earlier, *this_second)), tuple(answers)


PROFILE = Profile(
    "A model made from a description of commit 3a190ad7 of that pull request. "
    "Offers are admitted while the snapshot is not full, and never evict. "
    "Uses within a tick are ordered by key.",
    TRAITS,
    lambda config: State(config, TRAITS),
    step,
)
