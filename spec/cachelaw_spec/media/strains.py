"""What a caller may put a cache through, beyond plain requests one at a time.

A miss shows long after the step that led to it. So its cause names the most telling strain in the
history, and the search drops that finding if the miss remains without the strain.
"""

from collections.abc import Iterator
from itertools import dropwhile

from cachelaw_spec.media.operations import (
    Deliver,
    Finish,
    Operation,
    Reject,
    Reset,
    Resume,
    Run,
    Send,
)
from cachelaw_spec.media.state import State

STRAINS = (
    LATE_REJECTION := "a late rejection",
    REJECTION := "a rejection",
    ABORT := "an abort",
    RESUMPTION := "a resumption",
    RESET_IN_FLIGHT := "a reset in flight",
    SENDERS := "a second sender",
    OVERTAKING := "overtaking",
    OVERLAP := "overlapping requests",
    OVERFULL := "a request over the capacity",
    MODALITIES := "mixed modalities",
)
"""The most telling first."""

DISORDER = frozenset({RESET_IN_FLIGHT, SENDERS, OVERLAP})
"""After one of these, a pair that offers retries may miss."""


def strains_of(state: State, operation: Operation) -> Iterator[str]:
    """What this operation adds."""
    match operation:
        case Send(_, items, sender):
            yield from [SENDERS] * (sender > 0)
            yield from [OVERLAP] * (not state.is_idle)
            yield from [OVERFULL] * (not state.config.fits(items))
            yield from [MODALITIES] * (len(set(map(state.config.modality, items))) > 1)
        case Reject(_, late):
            yield from (REJECTION, LATE_REJECTION) if late else (REJECTION,)
        case Deliver(request) if request != state.queue[0]:
            yield OVERTAKING
        case Finish(request) if state.requests[request].stage == "delivered":
            yield ABORT
        case Resume():
            yield RESUMPTION
        case Reset() if not state.is_idle:
            yield RESET_IN_FLIGHT


def so_far(state: State) -> tuple[str, ...]:
    """The most telling strain so far, and all the lesser ones that could take its place."""
    ranked = dropwhile(lambda strain: strain not in state.strains, STRAINS)
    return tuple(f"after {strain}" for strain in ranked)


def circumstances(state: State, operation: Operation) -> tuple[str, ...]:
    """For a call that fails: what is unusual in a new request, or what a first read follows."""
    if isinstance(operation, Send) and not state.config.fits(operation.items):
        if all(state.config.fits([key]) for key in operation.items):
            return (f"with {OVERFULL}",)
        return "with an item over the capacity", f"with {OVERFULL}"
    return so_far(state) if isinstance(operation, Deliver | Run) else ()
