"""A sender that skips an item's processing still has to edit the prompt for it.

So it keeps *notes* on each item, such as how many placeholder tokens stand for it. They are
labelled as payloads are, and wrong ones put the embeddings at the wrong tokens.
"""

from cachelaw_spec.contract import Evidence, Law
from cachelaw_spec.media.model import Pipeline, Request, check_labels
from cachelaw_spec.media.operations import Outcome

NOTES_ARE_MEANT = Law(
    "media.notes-are-meant",
    "safety",
    "A sender yields, for each item, that item's notes from since the last reset.",
    premise="a request has an item that is not processed again",
    needs="notes",
    harm="wrong-data",
)


def check_notes(state: Pipeline, request: Request, outcome: Outcome) -> Evidence:
    if state.traits.notes:
        if not outcome.processed.issuperset(request.items):
            yield NOTES_ARE_MEANT
        yield from check_labels(NOTES_ARE_MEANT, state, request, outcome.notes or ())
