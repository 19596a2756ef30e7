"""The unusual events that a caller may put a cache through, beyond plain requests one at a time.

A miss shows long after the step that led to it. So its cause names the most telling event in the
history, and the search drops that finding if the miss remains without the event.
"""

from collections.abc import Iterator
from itertools import dropwhile

from cachelaw_spec.media import operations as op
from cachelaw_spec.media.model import Pipeline

EVENTS = (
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


def events_of(state: Pipeline, operation: op.Operation) -> Iterator[str]:
    """What is unusual about this operation, coming now."""
    match operation:
        case op.Send(_, items, sender):
            yield from [SENDERS] * (sender > 0)
            yield from [OVERLAP] * (not state.is_idle)
            yield from [OVERFULL] * (not state.config.fits(items))
            yield from [MODALITIES] * (len(set(map(state.config.modality, items))) > 1)
        case op.Reject(_, late):
            yield from (REJECTION, LATE_REJECTION) if late else (REJECTION,)
        case op.Deliver(request) if request != state.at("sent")[0]:
            yield OVERTAKING
        case op.Finish(request) if state.requests[request].stage == "delivered":
            yield ABORT
        case op.Resume():
            yield RESUMPTION
        case op.Reset() if not state.is_idle:
            yield RESET_IN_FLIGHT


def ranked(events: frozenset[str]) -> tuple[str, ...]:
    """The most telling of these events, and all the lesser ones that could take its place."""
    return tuple(f"after {event}" for event in dropwhile(lambda e: e not in events, EVENTS))


def of_failure(config: op.Config, events: frozenset[str], call: op.Operation) -> tuple[str, ...]:
    """For a call that fails: what is unusual in a new request, or what a first read follows."""
    if isinstance(call, op.Send) and not config.fits(call.items):
        if all(config.fits([key]) for key in call.items):
            return (f"with {OVERFULL}",)
        return "with an item over the capacity", f"with {OVERFULL}"
    return ranked(events) if isinstance(call, op.Deliver | op.Run) else ()
