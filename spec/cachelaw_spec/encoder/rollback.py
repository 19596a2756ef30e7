"""A request that is preempted in the step in which it allocated will not compute those outputs.

It rolls them back, unless another request has hit one already and is counting on it.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.encoder.model import Ledger


def others_rely_on(ledger: Ledger, request: str) -> bool:
    """Whether another request has hit something that this one allocated in this step."""
    others = ledger.keys(place for place in ledger.holders if place.request != request)
    return ledger.reuses and bool(others & ledger.keys(ledger.allocations(request)))


ROLLBACK_SPARES_OTHERS = Law(
    "encoder.rollback-spares-others",
    "safety",
    "A rollback is refused if another request holds one of its entries.",
    premise="such a rollback",
    needs="reuses_and_rolls_back",
    harm="crash",
)
ROLLBACK_SUCCEEDS = Law(
    "encoder.rollback-succeeds",
    "progress",
    "A rollback that concerns no other request is done.",
    premise="such a rollback",
    needs="rolls_back",
    harm="stall",
)


def check_rollback(ledger: Ledger, request: str, undone: bool) -> Evidence:
    """A rollback is done exactly when no other request relies on it."""
    if others_rely_on(ledger, request):
        yield ROLLBACK_SPARES_OTHERS
        if undone:
            yield Violation(ROLLBACK_SPARES_OTHERS, "undone", "a refusal", "it was undone")
    else:
        yield ROLLBACK_SUCCEEDS
        if not undone:
            yield Violation(ROLLBACK_SUCCEEDS, "refused", "it is undone", "a refusal")
