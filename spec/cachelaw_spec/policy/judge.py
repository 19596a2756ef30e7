"""The judge: it compares the keys before and after an operation, and leaves the victim free."""

from cachelaw_spec.contract import Evidence, Judgement, Violation, judgement, operation_name
from cachelaw_spec.policy import laws
from cachelaw_spec.policy.operations import Access, Evict, Operation, Outcome, Pin, Remove, Unpin
from cachelaw_spec.policy.state import Arrival, Contents, State


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    before = state.contents.at(operation)
    after = before.after(operation, outcome.resident)
    removed = {operation.key} if isinstance(operation, Remove) else set()
    victims = before.resident - outcome.resident - removed
    evidence = [*_check_answer(before, operation, outcome, victims)]
    if isinstance(operation, Remove | Pin | Unpin) and operation.key not in before.items:
        evidence += _check_unchanged(before, operation, outcome)
    else:
        evidence += _check_arrivals(before, operation, outcome.resident)
        evidence += _check_protection(before, operation, victims)
        evidence += _check_departures(before, operation, after, victims)
        evidence += _check_order(state, before.protected, victims)
    evidence += _check_space(before, operation, after, outcome)
    arrivals = _arrivals(state, operation, outcome.resident)
    return judgement(State(state.traits, after, arrivals), evidence)


def _after(operation: Operation) -> str:
    return f"after {operation_name(type(operation))}"


def _needs_room(before: Contents, operation: Operation) -> bool:
    if not isinstance(operation, Access) or operation.key in before.items:
        return False
    return before.lacks_room(operation.size)


def _check_answer(
    before: Contents, operation: Operation, outcome: Outcome, victims: frozenset[str]
) -> Evidence:
    if not isinstance(operation, Evict):
        yield laws.HIT_MEANS_RESIDENT
        if outcome.hit != (operation.key in before.items):
            said, truth = ("hit", "miss") if outcome.hit else ("miss", "hit")
            yield Violation(laws.HIT_MEANS_RESIDENT, f"false {said}", f"a {truth}", f"a {said}")
    keys = victims if isinstance(operation, Evict) else {operation.key} & before.resident
    if outcome.value is not None and len(keys) == 1:
        yield laws.VALUE_IS_CURRENT
        if outcome.value != (stored := before.items[min(keys)].value):
            texts = f"value {stored}", f"value {outcome.value}"
            yield Violation(laws.VALUE_IS_CURRENT, _after(operation), *texts)


def _check_unchanged(before: Contents, operation: Operation, outcome: Outcome) -> Evidence:
    yield laws.ABSENT_KEY_CHANGES_NOTHING
    if outcome.resident != before.resident:
        texts = f"{sorted(before.resident)}", f"{sorted(outcome.resident)}"
        yield Violation(laws.ABSENT_KEY_CHANGES_NOTHING, _after(operation), *texts)


def _check_space(
    before: Contents, operation: Operation, after: Contents, outcome: Outcome
) -> Evidence:
    capacity = before.config.capacity
    if _needs_room(before, operation):
        yield laws.CAPACITY_HOLDS
    if after.used > capacity:
        observed = f"{sorted(after.resident)}, which take {after.used}"
        yield Violation(laws.CAPACITY_HOLDS, "too many keys", f"at most {capacity}", observed)
    if outcome.used is not None and after.resident != before.resident:
        yield laws.SIZES_ARE_EXACT
    if outcome.used is not None and outcome.used != after.used:
        cause = "counts too much" if outcome.used > after.used else "counts too little"
        yield Violation(laws.SIZES_ARE_EXACT, cause, f"{after.used} used", f"{outcome.used} used")


def _check_arrivals(before: Contents, operation: Operation, resident: frozenset[str]) -> Evidence:
    allowed = before.resident
    if isinstance(operation, Access):
        allowed |= {operation.key}
        if operation.key in before.items or before.could_fit(operation.size):
            yield laws.ACCESSED_KEY_IS_KEPT
            if operation.key not in resident:
                texts = f"{operation.key!r} is resident", f"{sorted(resident)}"
                yield Violation(laws.ACCESSED_KEY_IS_KEPT, "not kept", *texts)
    if isinstance(operation, Remove):
        allowed -= {operation.key}
    if before.items:
        yield laws.GONE_STAYS_GONE
    if extra := resident - allowed:
        texts = f"no {sorted(extra)}", f"{sorted(resident)}"
        yield Violation(laws.GONE_STAYS_GONE, _after(operation), *texts)


def _check_protection(before: Contents, operation: Operation, victims: frozenset[str]) -> Evidence:
    wanted = isinstance(operation, Evict) or _needs_room(before, operation)
    for law, keys in ((laws.PINNED_KEY_STAYS, before.pinned), (laws.YOUNG_KEY_STAYS, before.young)):
        if keys and wanted:
            yield law
        if lost := sorted(keys & victims):
            yield Violation(law, _after(operation), f"{lost} kept", f"{sorted(victims)} evicted")


def _check_departures(
    before: Contents, operation: Operation, after: Contents, victims: frozenset[str]
) -> Evidence:
    if before.items:
        yield laws.NO_NEEDLESS_EVICTION
    if victims and not _are_needed(before, operation, after, victims):
        texts = "fewer evicted", f"{sorted(victims)} evicted"
        yield Violation(laws.NO_NEEDLESS_EVICTION, _after(operation), *texts)
    if isinstance(operation, Evict) and before.resident - before.protected:
        yield laws.EVICTION_SUCCEEDS
        if not victims:
            yield Violation(laws.EVICTION_SUCCEEDS, "nothing evicted", "one victim", "none")


def _are_needed(
    before: Contents, operation: Operation, after: Contents, victims: frozenset[str]
) -> bool:
    """In some order of the victims, there was no room until the last had gone."""
    if isinstance(operation, Evict):
        return len(victims) == 1
    stored = _needs_room(before, operation) and operation.key in after.items
    return stored and after.lacks_room(max(before.items[key].size for key in victims))


def _check_order(state: State, protected: frozenset[str], victims: frozenset[str]) -> Evidence:
    """The full scan: no key that stays is older than a victim, or as old and deeper."""
    ranks = {key: (time, -tokens) for key, time, tokens in state.arrivals if key not in protected}
    gone, kept = sorted(ranks.keys() & victims), sorted(ranks.keys() - victims)
    if gone and kept and (state.in_order or state.traits.by_time_in_any_order):
        law = laws.OLDEST_FIRST_IF_ORDERED if state.in_order else laws.OLDEST_FIRST_IN_ANY_ORDER
        yield law
        victim, rival = max(gone, key=ranks.__getitem__), min(kept, key=ranks.__getitem__)
        if ranks[rival] < ranks[victim]:
            cause = "an older key" if ranks[rival][0] < ranks[victim][0] else "a deeper key"
            yield Violation(law, f"{cause} stayed", f"{rival!r} evicted", f"{victim!r} evicted")


def _arrivals(state: State, operation: Operation, resident: frozenset[str]) -> tuple[Arrival, ...]:
    if not (state.traits.by_time or state.traits.by_time_in_any_order):
        return ()
    arrivals = {arrival.key: arrival for arrival in state.arrivals}
    if isinstance(operation, Access):
        earlier = arrivals.pop(operation.key, operation)
        arrivals[operation.key] = Arrival(operation.key, operation.time, earlier.tokens)
    return tuple(arrival for arrival in arrivals.values() if arrival.key in resident)
