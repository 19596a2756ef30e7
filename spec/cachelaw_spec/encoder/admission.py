"""The laws about asking for room."""

from collections.abc import Iterable

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.encoder import laws
from cachelaw_spec.encoder.ledger import Ledger, Place
from cachelaw_spec.encoder.operations import Admission, Admit


def room_needed(ledger: Ledger, admit: Admit) -> int:
    return ledger.item(Place(admit.request, admit.position)).size + admit.promised


def is_computable(ledger: Ledger, admit: Admit) -> bool:
    size = ledger.item(Place(admit.request, admit.position)).size
    return admit.compute_left is None or size <= admit.compute_left


def is_admissible(ledger: Ledger, admit: Admit) -> bool:
    fits = room_needed(ledger, admit) <= ledger.capacity - ledger.held
    return fits and is_computable(ledger, admit)


def check_admission(ledger: Ledger, admit: Admit, admission: Admission) -> Evidence:
    yield from _check_answer(ledger, admit, admission)
    if ledger.reuses:
        yield from _check_victims(ledger, room_needed(ledger, admit), admission)


def _check_answer(ledger: Ledger, admit: Admit, admission: Admission) -> Evidence:
    needed, free = room_needed(ledger, admit), ledger.without(admission.evicted).free
    if not is_computable(ledger, admit):
        yield laws.COMPUTE_BUDGET_HOLDS
        if admission.admitted:
            yield Violation(laws.COMPUTE_BUDGET_HOLDS, "admitted", "a refusal", "admitted")
    if needed > ledger.free:
        yield laws.CAPACITY_HOLDS
        if admission.admitted and needed > free:
            observed = f"admitted, with {free} of {ledger.capacity} free"
            yield Violation(
                laws.CAPACITY_HOLDS, "admitted without room", f"{needed} free", observed
            )
    if is_admissible(ledger, admit):
        yield (law := laws.WHAT_FITS_IS_ADMITTED if ledger.holders else laws.NOTHING_LEAKS)
        if not admission.admitted:
            expected = f"{needed} admitted, with {ledger.held} of {ledger.capacity} held"
            yield Violation(law, "refused", expected, "a refusal")


def _check_victims(ledger: Ledger, needed: int, admission: Admission) -> Evidence:
    evicted = f"it evicts {', '.join(sorted(admission.evicted))}"
    if ledger.holders and needed > ledger.free:
        yield laws.HELD_IS_KEPT
    for key in sorted(admission.evicted & ledger.keys(ledger.holders)):
        holders = sorted(place for place in ledger.holders if ledger.item(place).key == key)
        cause = "a repeated item" if _all_repeat(ledger, holders) else "a held entry"
        expected = f"{key} stays for position {holders[0].position} of {holders[0].request}"
        yield Violation(laws.HELD_IS_KEPT, f"{cause} is evicted", expected, evicted)
    if ledger.idle_keys and (needed <= ledger.free or not admission.admitted):
        yield laws.NO_NEEDLESS_EVICTION
        if admission.evicted:
            cause = "there was room" if admission.admitted else "the item is refused"
            yield Violation(laws.NO_NEEDLESS_EVICTION, cause, "no eviction", evicted)


def _all_repeat(ledger: Ledger, places: Iterable[Place]) -> bool:
    """Whether each of their requests has the same item at another position too."""
    return all(ledger.requests[place.request].count(ledger.item(place)) > 1 for place in places)
