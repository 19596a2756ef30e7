"""What a cache written in Python leaves for the collector, judged from its adapter's counts.

Each new container brings the next collection nearer, and a collection stops the step loop for as
long as it takes to walk all that the cache keeps alive.
"""

from itertools import pairwise

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.prefix.operations import Outcome
from cachelaw_spec.prefix.state import State
from cachelaw_spec.prefix.traits import Traits

DECODING_MAKES_NO_GARBAGE = Law(
    "prefix.decoding-makes-no-garbage",
    "advisory",
    "An allocation that neither adds nor fills a block leaves no new object for the collector.",
    premise="an allocation neither adds nor fills a block",
    needs="counts_objects",
    harm="waste",
)


def check_garbage(before: State, after: State, name: str, outcome: Outcome) -> Evidence:
    """After a granted `Advance` or `Extend`. Entering a full block in an index may cost objects."""
    group, request = after.config.kv_groups[0], after.requests[name]
    last_boundary = request.scheduled - request.scheduled % group.block_size
    fills_block = request.computed < group.depends_on(last_boundary)
    counted = after.traits.counts_objects and outcome.new_objects is not None
    if counted and after.tables == before.tables and not fills_block:
        yield DECODING_MAKES_NO_GARBAGE
        if outcome.new_objects:
            yield Violation(DECODING_MAKES_NO_GARBAGE, "new objects", "0", str(outcome.new_objects))


FINISHED_REQUEST_IS_FREED = Law(
    "prefix.finished-request-is-freed",
    "safety",
    "A finished request is freed at once, without the cycle collector.",
    premise="a request is released or aborted",
    needs="counts_objects",
    harm="leak",
)


def check_freed(outcome: Outcome) -> Evidence:
    """After a `Release` or an `Abort`."""
    if outcome.request_lingers is not None:
        yield FINISHED_REQUEST_IS_FREED
        if outcome.request_lingers:
            expected = "the request's object is freed with its last reference"
            yield Violation(FINISHED_REQUEST_IS_FREED, "still alive", expected, "it lives on")


BOOKKEEPING_IS_BOUNDED = Law(
    "prefix.bookkeeping-is-bounded",
    "safety",
    "The cache's bookkeeping neither keeps growing nor outlives what was evicted.",
    premise="the whole pool has turned over a dozen times",
    needs="counts_objects",
    harm="leak",
)
TURNOVERS = 12
"""Growth counts as a leak once it has gone on for this many turnovers of the pool in a row."""


def turnovers_to_judge(traits: Traits) -> int:
    """An eviction policy's memory of what it has evicted may take longer to fill."""
    return TURNOVERS + traits.remembered_turnovers


def note_footprint(before: State, after: State, outcome: Outcome) -> State:
    """A turnover ends when the last request leaves and it held the whole pool.

    The pool then has one text in it, whatever came before, so the footprints are comparable. They
    are not while a host tier fills.
    """
    turnover = before.free_blocks == 0 and len(before.requests) == 1 and not after.requests
    if outcome.footprint is None or not turnover or after.config.host_blocks:
        return after
    recent = after.footprints[-turnovers_to_judge(after.traits) :]
    return replace(after, footprints=(*recent, outcome.footprint))


def check_bounded(before: State, after: State, outcome: Outcome) -> Evidence:
    """After a `Release` or an `Abort`, once its footprint has been noted."""
    if outcome.stranded_bytes:
        expected = "what is evicted is freed"
        observed = f"slices keep {outcome.stranded_bytes} bytes alive that nothing uses"
        yield Violation(BOOKKEEPING_IS_BOUNDED, "outlives eviction", expected, observed)
    sizes = after.footprints
    if sizes is not before.footprints and len(sizes) > turnovers_to_judge(after.traits):
        yield BOOKKEEPING_IS_BOUNDED
        if all(earlier < later for earlier, later in pairwise(sizes)):
            expected, observed = "the footprint levels off", f"references: {list(sizes)}"
            yield Violation(BOOKKEEPING_IS_BOUNDED, "keeps growing", expected, observed)
