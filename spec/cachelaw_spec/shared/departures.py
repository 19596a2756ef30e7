"""Which items may go at a step, and which must."""

from cachelaw_spec.contract import Evidence, Violation, operation_name
from cachelaw_spec.shared import laws
from cachelaw_spec.shared.commits import shortfall
from cachelaw_spec.shared.operations import Commit, Evict, Item, Operation, Outcome, Reset
from cachelaw_spec.shared.state import State, Transaction, total


def check_departures(
    before: State,
    state: State,
    operation: Operation,
    committed: Transaction | None,
    outcome: Outcome,
) -> Evidence:
    """`state` is `before` advanced by the operation, and so still has all the items."""
    after = {item.reference for item in outcome.items}
    gone = {item for item in state.items if item.reference not in after}
    victims = {item for item in gone if item.generation == state.generation}
    round_is_due = isinstance(operation, Evict) and state.used >= state.config.evict_from
    pressed = round_is_due or (committed is not None and shortfall(state, committed) > 0)
    yield from _check_protected(state, operation, gone, pressed)
    yield from _check_old_items(before, state, operation, gone)
    yield from _check_need(state, operation, victims, outcome)
    yield from _check_order(state, committed, victims)
    if round_is_due and state.stalled_by is None:
        yield from _check_progress(state, victims, outcome)


def _check_protected(
    state: State, operation: Operation, gone: set[Item], pressed: bool
) -> Evidence:
    cause, promised = f"removed by {operation_name(type(operation))}", state.promised
    for item, age in state.stored:
        young = age < state.config.min_age and item.generation == state.generation
        if item.reference in promised:
            if isinstance(operation, Reset) or (pressed and not young):
                yield laws.PROMISED_KEY_RESOLVES
            if item in gone:
                yield Violation(laws.PROMISED_KEY_RESOLVES, cause, f"{item} stays", "it is gone")
        elif young:
            if pressed:
                yield laws.MINIMUM_AGE_HOLDS
            if item in gone:
                expected = f"{item.key!r} stays until age {state.config.min_age}"
                yield Violation(laws.MINIMUM_AGE_HOLDS, cause, expected, f"it went at age {age}")


def _check_old_items(
    before: State, state: State, operation: Operation, gone: set[Item]
) -> Evidence:
    for item in sorted(state.items):
        if item.generation == state.generation or item.reference in state.leased:
            continue
        if item.generation == before.generation:
            law, cause = laws.RESET_IS_A_BARRIER, "an item outlived the reset"
        elif item.reference in before.leased:
            law, cause = laws.LEASES_END, f"kept after {operation_name(type(operation))}"
        else:
            continue  # It was reported when it should have gone.
        yield law if item in gone else Violation(law, cause, f"no {item}", "it is live")


def _check_need(
    state: State, operation: Operation, victims: set[Item], outcome: Outcome
) -> Evidence:
    if state.eligible():
        yield laws.NO_NEEDLESS_EVICTION
    match operation:
        case Evict():
            needed = state.used >= state.config.evict_from
        case Commit():
            arrivals = total(item for item in outcome.items if not state.find(item.reference))
            needed = arrivals > 0 and state.used + arrivals > state.config.capacity
        case _:
            needed = False
    if not needed and (needless := sorted(victims.intersection(state.eligible()))):
        cause, expected = f"evicted by {operation_name(type(operation))}", f"{needless[0]} stays"
        yield Violation(laws.NO_NEEDLESS_EVICTION, cause, expected, "it is gone")


def _check_order(state: State, committed: Transaction | None, victims: set[Item]) -> Evidence:
    line = state.eligible(
        queued.item.reference for queued in (committed.queue if committed else ())
    )
    evicted = [item for item in line if item in victims]
    if 0 < len(evicted) < len(line):
        yield laws.OLDEST_GOES_FIRST
        if evicted != line[: len(evicted)]:
            expected, observed = ([item.key for item in i[: len(evicted)]] for i in (line, evicted))
            yield Violation(laws.OLDEST_GOES_FIRST, "out of order", f"{expected}", f"{observed}")


def _check_progress(state: State, victims: set[Item], outcome: Outcome) -> Evidence:
    if eligible := state.eligible():
        yield laws.EVICTION_PROGRESSES
        if not victims and total(outcome.items) >= state.config.evict_from:
            expected = f"an eviction, as of {eligible[0].key!r}"
            yield Violation(laws.EVICTION_PROGRESSES, "nothing evicted", expected, "none")
