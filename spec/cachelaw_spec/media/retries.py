"""A pair whose two ends can drift apart may report a miss, and the client then sends again.

That excuses a miss only where the order of requests explains it, and the retry has to work.
"""

from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.media.circumstances import DISORDER, REJECTION
from cachelaw_spec.media.model import Pipeline, show
from cachelaw_spec.media.operations import Operation, Outcome, Reset, Send

ORDERLY_REQUEST_RESOLVES = Law(
    "media.orderly-request-resolves",
    "progress",
    "Even where a miss can be retried, there is none while one sender's requests go one at a time "
    "and none is rejected.",
    premise="in such a history, a request without one of its payloads runs, resumes or misses",
    needs="retries",
    harm="waste",
)
REJECTION_IS_HARMLESS = Law(
    "media.rejection-is-harmless",
    "advisory",
    "A rejected request does not make a later one miss.",
    premise="a request lacks a payload in a history that is orderly but for a rejection",
    needs="retries",
    harm="waste",
)


def law_against_misses(events: frozenset[str]) -> Law | None:
    """The law that a miss breaks after these unusual events, if there is one."""
    if events & DISORDER:
        return None
    return REJECTION_IS_HARMLESS if REJECTION in events else ORDERLY_REQUEST_RESOLVES


class Retry(NamedTuple):
    due: tuple[int, tuple[str, ...]] | None = None
    """The sender and items of a request that has just missed, if a retry has to succeed."""
    is_under_way: bool = False
    """The latest request is that retry."""

    def after(self, state: Pipeline, operation: Operation, outcome: Outcome) -> "Retry":
        """A miss makes a retry due, and the next request is that retry if it is the same one."""
        if isinstance(operation, Reset):
            return Retry()
        request = state.requests[operation.request]
        if isinstance(operation, Send):
            return Retry(is_under_way=self.due == (request.sender, request.items))
        if not outcome.missed:
            return Retry(self.due, self.is_under_way and not state.is_idle)
        # A request that is still on its way may displace what the retry relies on.
        must_succeed = state.config.fits(request.items) and not state.at("sent", "delivered")
        return Retry((request.sender, request.items) if must_succeed else None)


RETRY_SUCCEEDS = Law(
    "media.retry-succeeds",
    "progress",
    "A request that missed does not miss when it is sent again next and alone, if it fits the "
    "capacity.",
    premise="such a request runs or misses",
    needs="retries",
    harm="stall",
)


def check_retry(state: Pipeline, retry: Retry, name: str, outcome: Outcome) -> Evidence:
    if state.traits.retries and retry.is_under_way and state.alone == name:
        yield RETRY_SUCCEEDS
        if missed := sorted(outcome.missed):
            yield Violation(RETRY_SUCCEEDS, "missed again", "every payload", f"no {show(missed)}")
