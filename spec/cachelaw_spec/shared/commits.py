"""Commits: the only way in.

A commit answers each entry of its queue, with a reference or else with the payload to send inline.
A touched item that was evicted meanwhile is stored again like an offer. Two senders may offer one
key at once, and a receiver may be reading it, so the first value stays. An engine stores a payload
in chunks, which must come and go together with their item.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.shared.effects import Change
from cachelaw_spec.shared.operations import Answer
from cachelaw_spec.shared.transactions import Queued

COMMIT_IS_ATOMIC = Law(
    "shared.commit-is-atomic",
    "safety",
    "Items appear only at a commit, which answers every touch and offer, "
    "and stores exactly those that it answers with a reference.",
    premise="a transaction with a queue commits, aborts or dies",
    harm="crash",
)
READ_IS_EXACT = Law(
    "shared.read-is-exact",
    "safety",
    "What is stored, read or handed back inline is exactly what was offered.",
    premise="an item is stored, found or handed back",
    harm="wrong-data",
)


def check_commit(change: Change) -> Evidence:
    """The answers match the queue, and the new items match the answers."""
    if change.ended and change.ended.queue:
        yield COMMIT_IS_ATOMIC
    if change.committed:
        yield from _check_answers(change.committed.queue, change.outcome.answers)
        yield from _check_arrivals(change)
    elif change.arrived:
        cause = f"stored by {change.name}"
        yield Violation(COMMIT_IS_ATOMIC, cause, "no new item", f"{change.arrived[0]}")


def _check_answers(queue: tuple[Queued, ...], answers: tuple[Answer, ...]) -> Evidence:
    undecided = any((a.generation is None) == (a.inline is None) for a in answers)
    if undecided or len(answers) != len(queue):
        expected = f"a reference or a payload for each of {len(queue)}"
        yield Violation(COMMIT_IS_ATOMIC, "unanswered", expected, f"{list(answers)}")
        return
    for (item, touch), answer in zip(queue, answers, strict=True):
        if answer.inline == item.value:
            yield READ_IS_EXACT
        elif answer.inline is not None:
            cause = f"inline {'touch' if touch else 'offer'} has another value"
            yield Violation(READ_IS_EXACT, cause, f"value {item.value}", f"value {answer.inline}")


def _check_arrivals(change: Change) -> Evidence:
    live = {item.reference for item in change.outcome.items}
    for item in change.kept:
        if item.reference not in live:
            expected = f"{item.key!r} is stored in generation {item.generation}"
            yield Violation(COMMIT_IS_ATOMIC, "reference to nothing", expected, "it is not")
    for item in change.arrived:
        offered = [each for each in change.kept if each.reference == item.reference]
        if not offered:
            cause = "stored without a reference"
            yield Violation(COMMIT_IS_ATOMIC, cause, f"no {item.key!r}", f"{item}")
            continue
        yield READ_IS_EXACT
        if item != offered[0]:
            law = FIRST_VALUE_WINS if item in offered else READ_IS_EXACT
            yield Violation(law, "stored another value", f"{offered[0]}", f"{item}")


FIRST_VALUE_WINS = Law(
    "shared.first-value-wins",
    "safety",
    "While an item is live, no other value replaces it.",
    premise="a commit has another value for a stored key",
    harm="wrong-data",
)
NO_ORPHAN_CHUNKS = Law(
    "shared.no-orphan-chunks",
    "safety",
    "Every stored chunk belongs to an item, and every item has all its chunks.",
    premise="an item comes or goes",
    harm="leak",
)


def check_contents(change: Change) -> Evidence:
    """After any operation, each item that stayed is as it was, and the chunks add up."""
    state, outcome = change.state, change.outcome
    if any(state.find(item.reference) not in (None, item) for item in change.kept):
        yield FIRST_VALUE_WINS
    for item in sorted(outcome.items - state.items):
        if first := state.find(item.reference):
            yield Violation(FIRST_VALUE_WINS, "replaced", f"{first}", f"{item}")
    if outcome.items != state.items:
        yield NO_ORPHAN_CHUNKS
    if outcome.orphans:
        yield Violation(NO_ORPHAN_CHUNKS, "orphans", "none", f"{outcome.orphans}")
