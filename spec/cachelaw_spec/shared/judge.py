"""The judge: it compares the live items before and after each step, and then follows the engine."""

from cachelaw_spec.contract import Evidence, Judgement, Violation, judgement, operation_name
from cachelaw_spec.copying import replace
from cachelaw_spec.shared import laws
from cachelaw_spec.shared.commits import check_commit, kept_by
from cachelaw_spec.shared.departures import check_departures
from cachelaw_spec.shared.operations import (
    Abort,
    Commit,
    Crash,
    Item,
    Lookup,
    Operation,
    Outcome,
    Read,
)
from cachelaw_spec.shared.state import State, Stored, Transaction, advance


def judge(before: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    state = advance(before, operation)
    ended = None
    if isinstance(operation, Commit | Abort | Crash):
        ended = before.transactions.get(operation.actor)
    committed = ended if isinstance(operation, Commit) else None
    evidence = [
        *check_departures(before, state, operation, committed, outcome),
        *_check_contents(state, outcome),
    ]
    if committed:
        evidence += check_commit(state, committed, outcome)
    else:
        evidence += _check_nothing_appears(state, operation, ended, outcome)
    if isinstance(operation, Lookup | Read):
        evidence += _check_read(state, operation, outcome.value)
    after = _follow(state, operation, committed, outcome)
    return judgement(after, _applicable(state, evidence))


def _applicable(state: State, evidence: Evidence) -> Evidence:
    for each in evidence:
        law = each.law if isinstance(each, Violation) else each
        if law.needs is None or getattr(state.traits, law.needs):
            yield each


def _follow(
    state: State, operation: Operation, committed: Transaction | None, outcome: Outcome
) -> State:
    now = {item.reference: item for item in sorted(outcome.items)}
    known = {item.reference for item in state.items}
    stored = [Stored(now[i.reference], age) for i, age in state.stored if i.reference in now]
    stored += [Stored(item) for reference, item in now.items() if reference not in known]
    leases = frozenset(lease for lease in state.leases if lease.reference in now)
    state = replace(state, stored=tuple(stored), leases=leases)
    if committed and isinstance(operation, Commit):
        for item in kept_by(committed, outcome):
            if item.reference in now:
                state = state.using(now[item.reference], operation.actor, operation.request)
    return state


def _check_contents(state: State, outcome: Outcome) -> Evidence:
    for item in sorted(outcome.items - state.items):
        if first := state.find(item.reference):
            yield Violation(laws.FIRST_VALUE_WINS, "replaced", f"{first}", f"{item}")
    if outcome.items != state.items:
        yield laws.NO_ORPHAN_CHUNKS
    if outcome.orphans:
        yield Violation(laws.NO_ORPHAN_CHUNKS, "orphans", "none", f"{outcome.orphans}")


def _check_nothing_appears(
    state: State, operation: Operation, ended: Transaction | None, outcome: Outcome
) -> Evidence:
    if ended and ended.queue:
        yield laws.COMMIT_IS_ATOMIC
    if new := sorted(item for item in outcome.items if not state.find(item.reference)):
        cause = f"stored by {operation_name(type(operation))}"
        yield Violation(laws.COMMIT_IS_ATOMIC, cause, "no new item", f"{new[0]}")


def _check_read(state: State, operation: Lookup | Read, value: int | None) -> Evidence:
    transaction = state.transactions[operation.actor]
    generation = transaction.generation
    if isinstance(operation, Read) and state.traits.reset_barrier:
        generation = operation.generation
    reference, old = (generation, operation.key), generation < transaction.generation
    item = transaction.find(operation.key, generation)
    promised = item is not None and reference in state.promised
    if item != state.find(reference):
        yield laws.READS_SEE_THE_SNAPSHOT
    if old:
        yield laws.RESET_IS_A_BARRIER
    if promised:
        yield laws.PROMISED_KEY_RESOLVES
    name = operation_name(type(operation))
    if item and value is None:
        law = laws.PROMISED_KEY_RESOLVES if promised else laws.READS_SEE_THE_SNAPSHOT
        yield Violation(law, f"{name} missed", f"value {item.value}", "a miss")
    elif value is not None and not item:
        law = laws.RESET_IS_A_BARRIER if old else laws.READS_SEE_THE_SNAPSHOT
        yield Violation(law, f"{name} hit", "a miss", f"value {value}")
    elif item:
        yield from _check_value(item, state.find(reference), value, name)


def _check_value(item: Item, latest: Item | None, value: int | None, name: str) -> Evidence:
    yield laws.READ_IS_EXACT
    if value != item.value:
        later = latest is not None and value == latest.value
        law = laws.READS_SEE_THE_SNAPSHOT if later else laws.READ_IS_EXACT
        yield Violation(law, f"{name} gave another value", f"value {item.value}", f"value {value}")
