"""Eviction: when eligible items go, and which. `model` says which may not.

A process of its own, the evictor, deletes in rounds while the cache is above a threshold, so that a
commit mostly finds room. A commit that finds none evicts for itself.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.shared.effects import Change
from cachelaw_spec.shared.operations import Evict, total

EVICTION_PROGRESSES = Law(
    "shared.eviction-progresses",
    "progress",
    "At or above its threshold, a round evicts if any item is eligible, "
    "be it at exactly the minimum age.",
    premise="such a round, with no snapshot stalled",
    harm="leak",
)


def round_is_due(change: Change) -> bool:
    """Whether this is a round of the evictor, at or above its threshold."""
    state = change.state
    return isinstance(change.operation, Evict) and state.used >= state.config.evict_from


def check_progress(change: Change) -> Evidence:
    """A round that is due evicts something, unless ended leases took it below the threshold."""
    state = change.state
    if round_is_due(change) and state.stalled_by is None and (eligible := state.eligible()):
        yield EVICTION_PROGRESSES
        evicted = any(item.generation == state.generation for item in change.gone)
        if not evicted and total(change.outcome.items) >= state.config.evict_from:
            expected = f"an eviction, as of {eligible[0].key!r}"
            yield Violation(EVICTION_PROGRESSES, "nothing evicted", expected, "none")


NO_NEEDLESS_EVICTION = Law(
    "shared.no-needless-eviction",
    "progress",
    "An item is evicted only by a round at or above the threshold, or to make room for another.",
    premise="an operation while an item is eligible",
    harm="waste",
)


def check_need(change: Change) -> Evidence:
    """A commit has need only if what it stored would not have fitted otherwise."""
    state, stored = change.state, total(change.arrived)
    if eligible := state.eligible():
        yield NO_NEEDLESS_EVICTION
        made_room = change.committed and stored and state.used + stored > state.config.capacity
        evicted = change.gone.intersection(eligible)
        if evicted and not made_room and not round_is_due(change):
            cause = f"evicted by {change.name}"
            yield Violation(NO_NEEDLESS_EVICTION, cause, f"{min(evicted)} stays", "it is gone")


OLDEST_GOES_FIRST = Law(
    "shared.oldest-goes-first",
    "policy",
    "Eligible items are evicted in the order of their last use, "
    "passing over those that the evicting commit names.",
    premise="an eviction that leaves an eligible item",
    needs="exact_order",
    harm="waste",
)


def check_order(change: Change) -> Evidence:
    """The evicted items are a front part of the eligible ones."""
    queue = change.committed.queue if change.committed else ()
    eligible = change.state.eligible(item.reference for item, _ in queue)
    evicted = [item.key for item in eligible if item in change.gone]
    if 0 < len(evicted) < len(eligible):
        yield OLDEST_GOES_FIRST
        if evicted != (oldest := [item.key for item in eligible[: len(evicted)]]):
            yield Violation(OLDEST_GOES_FIRST, "out of order", f"{oldest}", f"{evicted}")
