"""A client may choose an item's key, and send the same key again with other content.

While the sender has the key it rightly takes the client's word. Once it has lost the key it
processes the new content, and the receiver may still hold the old. The prompt is edited for the
new, so the old payload gives the model another image, or a number of embeddings that does not fit.

With the trait `client_keys`, each request has its own content for every key. Two payloads are then
the same only if their labels are.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.media.operations import Outcome, Send, key_of, label

SENT_PAYLOAD_WINS = Law(
    "media.sent-payload-wins",
    "safety",
    "A request gets the payload that was processed for it, not one held under the same key.",
    premise="a request runs with an item that was processed for it",
    needs="client_keys",
    harm="wrong-data",
)
PAYLOAD_MATCHES_NOTES = Law(
    "media.payload-matches-notes",
    "safety",
    "A request that reuses an item gets the payload that its notes were made with.",
    premise="a request runs with the notes of an earlier one",
    needs="client_keys_and_notes",
    harm="wrong-data",
)

Promised = tuple[str | None, ...]
"""For each item of a request, the label that its prompt was edited for, if that is known."""


def promised(send: Send, outcome: Outcome) -> Promised:
    own = (label(key, send.request) if key in outcome.processed else None for key in send.items)
    return outcome.notes or tuple(own)


def check_sent(name: str, meant: Promised, outcome: Outcome) -> Evidence:
    own = tuple(each if each and each == label(key_of(each), name) else None for each in meant)
    return _compare(SENT_PAYLOAD_WINS, "the held payload", own, outcome)


def check_reused(name: str, meant: Promised, outcome: Outcome) -> Evidence:
    reused = tuple(each if each and each != label(key_of(each), name) else None for each in meant)
    return _compare(PAYLOAD_MATCHES_NOTES, "other content", reused, outcome)


def _compare(law: Law, cause: str, meant: Promised, outcome: Outcome) -> Evidence:
    """A payload that is damaged, or of another key, is left to `media.payload-is-meant`."""
    for labels in outcome.payloads:
        for expected, found in zip(meant, labels, strict=False):
            if expected and key_of(found) == key_of(expected):
                yield law if found == expected else Violation(law, cause, expected, found)
