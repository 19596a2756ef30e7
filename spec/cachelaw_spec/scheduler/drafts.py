"""A rejected draft leaves KV behind, of a token that the request never had.

Nothing erases it. The scheduler must roll the request back, so that the token which was sampled
in its place is computed into the same slot.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.scheduler.plans import positions
from cachelaw_spec.scheduler.sampling import Run
from cachelaw_spec.scheduler.state import State

REJECTED_DRAFTS_ARE_REWRITTEN = Law(
    "scheduler.rejected-drafts-are-rewritten",
    "safety",
    "A request goes on from its first rejected draft token, and so writes that slot again.",
    premise="a request runs on after a rejected draft",
    needs="drafts",
    harm="wrong-data",
)


def check_rollback(state: State, run: Run) -> Evidence:
    """Before the run writes: if a rejected draft lies where its last token belongs, start there."""
    if not state.config.max_drafts or run.work.starts or run.end < run.length:
        return
    last = run.length - 1
    slots = (
        state.memory.device.get(address)
        for group, table in state.attention_tables_of(run.request)
        for address in group.addresses(table, last, last + 1).values()
    )
    if any(slot and slot.draft and not slot.before_reset for slot in slots):
        yield (law := REJECTED_DRAFTS_ARE_REWRITTEN)
        if run.start > last:
            expected = f"{run.request} goes on from position {last}"
            yield Violation(law, "not rolled back", expected, positions(run))
