"""Admission: which items a commit keeps.

Several senders may each see room in their snapshots for the last free bytes. So room is judged at
the commit, which may evict to make some. An item that it refuses travels inline: slower, but right.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.shared.effects import Change
from cachelaw_spec.shared.operations import total

CAPACITY_HOLDS = Law(
    "shared.capacity-holds",
    "safety",
    "No item exceeds the size limit, and the live items, "
    "leased ones of old generations included, never exceed the capacity.",
    premise="a commit has more than there is room for",
    needs="commit_decides",
    harm="crash",
)


def overflows(change: Change) -> bool:
    """Whether this is a commit whose whole queue does not fit unless something is evicted."""
    if not change.committed:
        return False
    state, queue = change.state, change.committed.queue
    absent = {item.key: item for item, _ in queue if not state.find(item.reference)}
    return state.used + total(absent.values()) > state.config.capacity


def check_capacity(change: Change) -> Evidence:
    """A commit that finds the cache over its capacity is charged only if it makes that worse."""
    if not change.committed:
        return
    state, config, used = change.state, change.state.config, total(change.outcome.items)
    if overflows(change) or any(item.size > config.max_item for item, _ in change.committed.queue):
        yield CAPACITY_HOLDS
    if used > max(config.capacity, state.used):
        expected = f"at most {config.capacity} in use"
        yield Violation(CAPACITY_HOLDS, "over the capacity", expected, f"{used}")
    for item in sorted(change.outcome.items - state.items):
        if item.size > config.max_item:
            expected = f"a size of at most {config.max_item}"
            yield Violation(CAPACITY_HOLDS, "over the size limit", expected, f"{item}")


WHAT_FITS_IS_ADMITTED = Law(
    "shared.what-fits-is-admitted",
    "progress",
    "A commit of the current generation keeps an item that is stored, "
    "or that is within the size limit and fits once eligible items are evicted.",
    premise="such a commit with a queue, with no snapshot stalled",
    needs="commit_decides",
    harm="waste",
)


def check_refusals(change: Change) -> Evidence:
    """A refusal is wrong if the item would fit even after all that the commit did admit."""
    state, transaction, live = change.state, change.committed, change.outcome.items
    stalled = state.stalled_by is not None
    if not transaction or transaction.generation != state.generation or stalled:
        return
    evictable = live.intersection(state.eligible(item.reference for item, _ in transaction.queue))
    # An engine may be right to have kept what a dead sender leased, and let it go only later.
    overdue = {item for item in state.items - live if item.reference in state.leased}
    room = state.config.capacity - total(live | overdue) + total(evictable)
    for (item, _), answer in zip(transaction.queue, change.outcome.answers, strict=False):
        yield WHAT_FITS_IS_ADMITTED
        if answer.generation is not None or item.size > state.config.max_item:
            continue
        stored = state.find(item.reference) in live
        if stored or item.size <= room:
            cause = "refused a stored key" if stored else "refused with room"
            expected = f"a reference to {item.key!r}"
            yield Violation(WHAT_FITS_IS_ADMITTED, cause, expected, "the payload inline")
