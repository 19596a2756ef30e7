"""What a cache written in Python leaves for the collector, judged from its adapter's counts."""

from itertools import pairwise

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.operations import Outcome
from cachelaw_spec.prefix.state import State

TURNOVERS = 12
"""Growth counts as a leak once it has gone on for this many turnovers of the pool in a row."""


def check_garbage(before: State, after: State, name: str, outcome: Outcome) -> Evidence:
    """After a granted `Advance` or `Extend`. Entering a full block in an index may cost objects."""
    size, request = after.config.block_size, after.requests[name]
    fills_block = any(
        (request.scheduled - wait) // size > (request.computed - wait) // size
        for wait in range(after.config.lookahead + 1)
    )
    if outcome.new_objects is not None and after.tables == before.tables and not fills_block:
        yield laws.DECODING_MAKES_NO_GARBAGE
        if outcome.new_objects:
            observed = str(outcome.new_objects)
            yield Violation(laws.DECODING_MAKES_NO_GARBAGE, "new objects", "0", observed)


def check_freed(outcome: Outcome) -> Evidence:
    """After a `Release` or an `Abort`."""
    if outcome.request_lingers is not None:
        yield laws.FINISHED_REQUEST_IS_FREED
        if outcome.request_lingers:
            expected = "the request's object is freed with its last reference"
            yield Violation(laws.FINISHED_REQUEST_IS_FREED, "still alive", expected, "it lives on")
    if outcome.stranded_bytes:
        expected = "what is evicted is freed"
        observed = f"slices keep {outcome.stranded_bytes} bytes alive that nothing uses"
        yield Violation(laws.BOOKKEEPING_IS_BOUNDED, "outlives eviction", expected, observed)


def note_footprint(before: State, after: State, outcome: Outcome) -> State:
    """A turnover ends when the last request leaves and it held the whole pool.

    The pool then has one text in it, whatever came before, so the footprints are comparable. They
    are not while a host tier fills.
    """
    turnover = before.free_blocks == 0 and len(before.requests) == 1 and not after.requests
    if outcome.footprint is None or not turnover or after.config.host_blocks:
        return after
    return replace(after, footprints=(*after.footprints[-TURNOVERS:], outcome.footprint))


def check_footprints(before: State, after: State) -> Evidence:
    sizes = after.footprints
    if sizes is not before.footprints and len(sizes) > TURNOVERS:
        yield laws.BOOKKEEPING_IS_BOUNDED
        if all(earlier < later for earlier, later in pairwise(sizes)):
            expected, observed = "the footprint levels off", f"references: {list(sizes)}"
            yield Violation(laws.BOOKKEEPING_IS_BOUNDED, "keeps growing", expected, observed)
