"""The worker has the tensors, and hears from the scheduler once a step which to drop.

It drops those first, and then computes what the step allocated. An output that it drops too early
is missing at the next hit, and one that it is never told of takes device memory for good.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.encoder.model import Ledger
from cachelaw_spec.encoder.operations import Freed

Keys = frozenset[str]


def outputs_after(ledger: Ledger, before: Keys, freed: Freed) -> Keys:
    """What the worker has after a step: by its own account, or else if it does as it is told."""
    told = (before - freed.keys) | ledger.keys(ledger.uncomputed)
    return told if freed.outputs is None else freed.outputs


def wanted(ledger: Ledger) -> Keys:
    """The keys that are cached, or held by a request."""
    return ledger.keys(ledger.holders).union(ledger.entries)


WORKER_HAS_ENTRIES = Law(
    "encoder.worker-has-entries",
    "safety",
    "After a step, the worker has the output of every entry.",
    premise="a step ends while there is an entry",
    needs="reuses_and_reserves",
    harm="crash",
)
WORKER_DROPS_THE_REST = Law(
    "encoder.worker-drops-the-rest",
    "safety",
    "After a step, the worker has no output that is neither cached nor held.",
    premise="a step ends while the worker has such an output",
    needs="reserves",
    harm="leak",
)
FREED_IS_ABSENT = Law(
    "encoder.freed-is-absent",
    "advisory",
    "The worker is not told to drop a key that was evicted and allocated again in the same step.",
    premise="a step allocates a key that the worker has",
    needs="reuses_and_reserves",
    harm="waste",
)


def check_step(ledger: Ledger, before: Keys, freed: Keys, after: Keys) -> Evidence:
    """The worker's outputs went from `before` to `after`: those wanted stay, and no others."""
    told = f"told to drop {_listed(freed)}"
    if ledger.entries:
        yield WORKER_HAS_ENTRIES
        if lost := frozenset(ledger.entries) - after:
            expected = f"it keeps {_listed(lost)}"
            yield Violation(WORKER_HAS_ENTRIES, "a cached output is dropped", expected, told)
    if before - wanted(ledger):
        yield WORKER_DROPS_THE_REST
        if stray := after - wanted(ledger):
            expected = f"it drops {_listed(stray)}"
            yield Violation(WORKER_DROPS_THE_REST, "an output is left behind", expected, told)
    if ledger.reuses and (again := ledger.keys(ledger.uncomputed) & before):
        yield FREED_IS_ABSENT
        if again & freed:
            expected = f"it keeps {_listed(again)}"
            yield Violation(FREED_IS_ABSENT, "dropped and computed again", expected, told)


def _listed(keys: frozenset[str]) -> str:
    return ", ".join(sorted(keys)) or "nothing"
