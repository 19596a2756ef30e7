"""The judge: it compares the live items before and after each step, and then follows the engine."""

from cachelaw_spec.contract import Judgement, Law, Violation, judgement
from cachelaw_spec.copying import replace
from cachelaw_spec.shared import admission, commits, eviction, reads, resets
from cachelaw_spec.shared.effects import Change
from cachelaw_spec.shared.model import State, Stored, check_promises
from cachelaw_spec.shared.operations import Commit, Operation, Outcome


def judge(before: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    change = Change(before, operation, outcome)
    crowded = eviction.round_is_due(change) or admission.overflows(change)
    evidence = [
        *check_promises(change.state, operation, change.gone, crowded),
        *resets.check_old_items(change),
        *eviction.check_need(change),
        *eviction.check_order(change),
        *eviction.check_progress(change),
        *commits.check_contents(change),
        *commits.check_commit(change),
        *resets.check_generation(change),
        *admission.check_capacity(change),
        *admission.check_refusals(change),
        *reads.check_read(change),
    ]
    return judgement(_follow(change), (each for each in evidence if _binds(each, before)))


def _binds(evidence: Law | Violation, state: State) -> bool:
    """False under a law that needs a trait which the engine lacks."""
    law = evidence.law if isinstance(evidence, Violation) else evidence
    return law.needs is None or getattr(state.traits, law.needs)


def _follow(change: Change) -> State:
    """The state with the engine's items, right or wrong, so that a fault is charged once."""
    state, operation = change.state, change.operation
    live = {item.reference: item for item in sorted(change.outcome.items)}
    stored = [Stored(live[i.reference], age) for i, age in state.stored if i.reference in live]
    new = dict.fromkeys(item.reference for item in change.arrived)
    stored += [Stored(live[reference]) for reference in new]
    leases = frozenset(lease for lease in state.leases if lease.reference in live)
    state = replace(state, stored=tuple(stored), leases=leases)
    for item in change.kept:
        if isinstance(operation, Commit) and item.reference in live:
            state = state.using(live[item.reference], operation.actor, operation.request)
    return state
