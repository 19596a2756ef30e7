"""The judge: it compares the keys before and after an operation, and leaves the victim free."""

from dataclasses import dataclass

from cachelaw_spec.contract import Evidence, Judgement, Violation, judgement, operation_name
from cachelaw_spec.policy import laws
from cachelaw_spec.policy.operations import Access, Config, Evict, Operation, Outcome, Remove


@dataclass(frozen=True)
class State:
    config: Config
    resident: frozenset[str] = frozenset()


def judge(state: State, operation: Operation, outcome: Outcome) -> Judgement:
    """Follow the engine through one operation, and say which laws that tested and broke."""
    evidence = [
        *_check_answer(state, operation, outcome),
        *_check_arrivals(state, operation, outcome.resident),
        *_check_departures(state, operation, outcome.resident),
    ]
    return judgement(State(state.config, outcome.resident), evidence)


def _needs_room(state: State, operation: Operation) -> bool:
    full = len(state.resident) >= state.config.capacity
    return full and isinstance(operation, Access) and operation.key not in state.resident


def _check_answer(state: State, operation: Operation, outcome: Outcome) -> Evidence:
    if isinstance(operation, Access | Remove):
        yield laws.HIT_MEANS_RESIDENT
        if outcome.hit != (operation.key in state.resident):
            said, truth = ("hit", "miss") if outcome.hit else ("miss", "hit")
            yield Violation(laws.HIT_MEANS_RESIDENT, f"false {said}", f"a {truth}", f"a {said}")


def _check_arrivals(state: State, operation: Operation, after: frozenset[str]) -> Evidence:
    capacity, allowed = state.config.capacity, state.resident
    if _needs_room(state, operation):
        yield laws.CAPACITY_HOLDS
    if len(after) > capacity:
        expected, observed = f"at most {capacity} keys", f"{sorted(after)}"
        yield Violation(laws.CAPACITY_HOLDS, "too many keys", expected, observed)
    if isinstance(operation, Access):
        allowed |= {operation.key}
        yield laws.ACCESSED_KEY_IS_KEPT
        if operation.key not in after:
            expected = f"{operation.key!r} is resident"
            yield Violation(laws.ACCESSED_KEY_IS_KEPT, "not kept", expected, f"{sorted(after)}")
    if isinstance(operation, Remove):
        allowed -= {operation.key}
    if state.resident:
        yield laws.GONE_STAYS_GONE
    if extra := after - allowed:
        cause, expected = f"after {operation_name(type(operation))}", f"no {sorted(extra)}"
        yield Violation(laws.GONE_STAYS_GONE, cause, expected, f"{sorted(after)}")


def _check_departures(state: State, operation: Operation, after: frozenset[str]) -> Evidence:
    if not state.resident:
        return
    yield laws.NO_NEEDLESS_EVICTION
    victims = state.resident - after - ({operation.key} if isinstance(operation, Remove) else set())
    allowed = 1 if isinstance(operation, Evict) or _needs_room(state, operation) else 0
    if len(victims) > allowed:
        cause, expected = f"after {operation_name(type(operation))}", f"at most {allowed} evicted"
        yield Violation(laws.NO_NEEDLESS_EVICTION, cause, expected, f"{sorted(victims)} evicted")
    if isinstance(operation, Evict):
        yield laws.EVICTION_SUCCEEDS
        if not victims:
            yield Violation(laws.EVICTION_SUCCEEDS, "nothing evicted", "one victim", "none")
