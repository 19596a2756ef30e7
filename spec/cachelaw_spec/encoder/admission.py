"""Asking for room is a call of its own, since a request also needs KV blocks to be scheduled.

An admission evicts idle entries even if no allocation follows. The caller passes the room that it
has been promised so far in the step, and what is left of the encoder's compute budget.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.encoder.model import HELD_IS_KEPT, Ledger, Place
from cachelaw_spec.encoder.operations import Admission, Admit


def room_needed(ledger: Ledger, admit: Admit) -> int:
    return ledger.item(Place(admit.request, admit.position)).size + admit.promised


def is_computable(ledger: Ledger, admit: Admit) -> bool:
    size = ledger.item(Place(admit.request, admit.position)).size
    return admit.compute_left is None or size <= admit.compute_left


def is_admissible(ledger: Ledger, admit: Admit) -> bool:
    """Whether the item may be computed, and would fit if every idle entry went."""
    fits = room_needed(ledger, admit) <= ledger.capacity - ledger.held
    return fits and is_computable(ledger, admit)


COMPUTE_BUDGET_HOLDS = Law(
    "encoder.compute-budget-holds",
    "safety",
    "An item larger than the compute budget that is left is refused.",
    premise="such an item asks for room",
    needs="reserves",
    harm="crash",
)
CAPACITY_HOLDS = Law(
    "encoder.capacity-holds",
    "safety",
    "After an admission, the item and what was promised fit beside everything that stays.",
    premise="an item and what was promised exceed the free room",
    harm="crash",
)
WHAT_FITS_IS_ADMITTED = Law(
    "encoder.what-fits-is-admitted",
    "progress",
    "An item within the compute budget is admitted if it fits beside what is held and promised.",
    premise="such an item asks for room while something is held",
    needs="reserves",
    harm="stall",
)
NOTHING_LEAKS = Law(
    "encoder.nothing-leaks",
    "safety",
    "Once nothing is held, all of the capacity can be had again.",
    premise="an item that fits asks for room while nothing is held",
    harm="leak",
)


def check_answer(ledger: Ledger, admit: Admit, admission: Admission) -> Evidence:
    """An item is admitted exactly when it is admissible, and its room is then really free."""
    needed, free = room_needed(ledger, admit), ledger.without(admission.evicted).free
    if not is_computable(ledger, admit):
        yield COMPUTE_BUDGET_HOLDS
        if admission.admitted:
            yield Violation(COMPUTE_BUDGET_HOLDS, "admitted", "a refusal", "admitted")
    if needed > ledger.free:
        yield CAPACITY_HOLDS
        if admission.admitted and needed > free:
            observed = f"admitted, with {free} of {ledger.capacity} free"
            yield Violation(CAPACITY_HOLDS, "admitted without room", f"{needed} free", observed)
    if is_admissible(ledger, admit):
        yield (law := WHAT_FITS_IS_ADMITTED if ledger.holders else NOTHING_LEAKS)
        if not admission.admitted:
            expected = f"{needed} admitted, with {ledger.held} of {ledger.capacity} held"
            yield Violation(law, "refused", expected, "a refusal")


NO_NEEDLESS_EVICTION = Law(
    "encoder.no-needless-eviction",
    "progress",
    "Nothing is evicted for an item that is refused, or that fits the free room.",
    premise="such an item asks for room while an entry is idle",
    needs="reuses",
    harm="waste",
)


def check_victims(ledger: Ledger, admit: Admit, admission: Admission) -> Evidence:
    """Only idle entries go, and only to make room."""
    needed = room_needed(ledger, admit)
    evicted = f"it evicts {', '.join(sorted(admission.evicted))}"
    if ledger.holders and needed > ledger.free:
        yield HELD_IS_KEPT
    for key in sorted(admission.evicted & ledger.keys(ledger.holders)):
        holders = sorted(place for place in ledger.holders if ledger.item(place).key == key)
        cause = "a repeated item" if _all_repeat(ledger, holders) else "a held entry"
        expected = f"{key} stays for position {holders[0].position} of {holders[0].request}"
        yield Violation(HELD_IS_KEPT, f"{cause} is evicted", expected, evicted)
    if ledger.idle_keys and (needed <= ledger.free or not admission.admitted):
        yield NO_NEEDLESS_EVICTION
        if admission.evicted:
            cause = "there was room" if admission.admitted else "the item is refused"
            yield Violation(NO_NEEDLESS_EVICTION, cause, "no eviction", evicted)


def _all_repeat(ledger: Ledger, places: list[Place]) -> bool:
    """Whether each of their requests has the same item at another position too."""
    return all(ledger.requests[place.request].count(ledger.item(place)) > 1 for place in places)
