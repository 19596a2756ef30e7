"""Reads: a transaction sees the cache as it was when it began, whatever has happened since.

So a receiver takes its snapshot after it gets a reference, and can then copy the payload out
without a lock. A wrong answer is charged to the most particular law that it breaks.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.shared.commits import READ_IS_EXACT
from cachelaw_spec.shared.effects import Change
from cachelaw_spec.shared.model import PROMISED_KEY_RESOLVES
from cachelaw_spec.shared.operations import Lookup, Read
from cachelaw_spec.shared.resets import RESET_IS_A_BARRIER

READS_SEE_THE_SNAPSHOT = Law(
    "shared.reads-see-the-snapshot",
    "safety",
    "A lookup or read finds exactly the items that were live when its transaction began.",
    premise="a lookup or read of an item that has since come or gone",
    harm="wrong-data",
)


def check_read(change: Change) -> Evidence:
    """A lookup or read gives the snapshot's value, or misses if the snapshot has none."""
    state, operation, value = change.state, change.operation, change.outcome.value
    if not isinstance(operation, Lookup | Read):
        return
    transaction = state.transactions[operation.actor]
    generation = transaction.generation
    if isinstance(operation, Read) and state.traits.reset_barrier:
        generation = operation.generation
    reference, old = (generation, operation.key), generation < transaction.generation
    item, latest = transaction.find(operation.key, generation), state.find(reference)
    promised = item is not None and reference in state.promised
    if item != latest:
        yield READS_SEE_THE_SNAPSHOT
    if old:
        yield RESET_IS_A_BARRIER
    if promised:
        yield PROMISED_KEY_RESOLVES
    if item and value is None:
        law = PROMISED_KEY_RESOLVES if promised else READS_SEE_THE_SNAPSHOT
        yield Violation(law, f"{change.name} missed", f"value {item.value}", "a miss")
    elif value is not None and not item:
        law = RESET_IS_A_BARRIER if old else READS_SEE_THE_SNAPSHOT
        yield Violation(law, f"{change.name} hit", "a miss", f"value {value}")
    elif item:
        yield READ_IS_EXACT
        if value != item.value:
            law = READS_SEE_THE_SNAPSHOT if latest and value == latest.value else READ_IS_EXACT
            cause = f"{change.name} gave another value"
            yield Violation(law, cause, f"value {item.value}", f"value {value}")
