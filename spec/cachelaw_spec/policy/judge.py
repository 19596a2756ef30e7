"""The judge: what a caller may ask, and which checks each answer gets."""

from typing import NamedTuple

from cachelaw_spec.contract import Judgement, is_offered, judgement
from cachelaw_spec.policy import block_evictor, bookkeeping, eviction, model
from cachelaw_spec.policy import operations as op
from cachelaw_spec.policy.operations import Access, Operation, Outcome, Traits


class State(NamedTuple):
    traits: Traits
    contents: model.Contents
    arrivals: block_evictor.Arrivals = ()
    """Kept only for a block evictor."""


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    traits, before, arrivals = state.traits, state.contents.at(operation), state.arrivals
    after = before.after(operation, outcome.resident)
    victims = before.staying(operation) - outcome.resident
    evidence = [*model.check_hit(before, operation, outcome.hit)]
    evidence += bookkeeping.check_value(before, operation, victims, outcome.value)
    if (
        not isinstance(operation, Access | op.Evict | op.Clear)
        and operation.key not in before.items
    ):
        evidence += bookkeeping.check_unchanged(before, operation, after)
    else:
        evidence += model.check_entries(before, operation, outcome.resident)
        evidence += eviction.check_protection(before, operation, victims)
        evidence += eviction.check_victims(before, operation, after, victims)
        evidence += block_evictor.check_order(traits, arrivals, before.protected, victims)
    evidence += model.check_capacity(before, operation, after)
    evidence += bookkeeping.check_space(before, after, outcome.used)
    evidence += bookkeeping.check_counts(before, operation, outcome)
    if traits.by_time or traits.by_time_in_any_order:
        arrivals = block_evictor.arrivals_after(arrivals, operation, outcome.resident)
    return judgement(State(traits, after, arrivals), evidence)


def why_invalid(state: State, operation: Operation) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    traits, contents = state.traits, state.contents
    if contents.config.min_age_ticks and not traits.min_age:
        return "a minimum age needs the trait `min_age`"
    if not isinstance(operation, Access) and not is_offered(type(operation), traits):
        return f"it needs the trait `{operation.needs}`"
    match operation:
        case Access(size=size) if size != 1 and not traits.sizes:
            return "a size other than 1 needs the trait `sizes`"
        case op.Remove(key) | op.Pin(key) if key in contents.pinned:
            return f"{key!r} is pinned"
        case op.Unpin(key) if key in contents.items and key not in contents.pinned:
            return f"{key!r} is not pinned"
    return None
