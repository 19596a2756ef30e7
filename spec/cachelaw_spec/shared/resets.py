"""Resets: an engine empties the cache when what it holds is out of date, as after new weights.

A reset cannot wait for the transactions and requests of other processes. So it starts a new
generation: what an older transaction computed is no longer stored, and an older item lives on only
for the requests that have leased it.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.shared.effects import Change

RESET_IS_A_BARRIER = Law(
    "shared.reset-is-a-barrier",
    "safety",
    "After a reset, an older transaction stores nothing, "
    "and an older item resolves only while it is leased.",
    premise="a reset of stored items, or a commit or read from an older generation",
    needs="reset_barrier",
    harm="wrong-data",
)
LEASES_END = Law(
    "shared.leases-end",
    "safety",
    "An item of an old generation goes when its last lease is released, "
    "or at the first round a grace period after a round has seen its sender dead.",
    premise="the last lease of such an item ends",
    needs="leases",
    harm="leak",
)


def check_old_items(change: Change) -> Evidence:
    """An item goes with the operation that leaves it both old and without a lease."""
    before, state = change.before, change.state
    for item in sorted(i for i, _ in state.stored if i.generation != state.generation):
        if item.reference in state.leased:
            continue
        if item.generation == before.generation:
            law, cause = RESET_IS_A_BARRIER, "an item outlived the reset"
        elif item.reference in before.leased:
            law, cause = LEASES_END, f"kept after {change.name}"
        else:
            continue  # It was reported when it should have gone.
        yield law if item in change.gone else Violation(law, cause, f"no {item}", "it is live")


def check_generation(change: Change) -> Evidence:
    """A commit gives references only if it began in the current generation, and only to that."""
    if not (transaction := change.committed):
        return
    current = change.state.generation
    if transaction.generation != current and transaction.queue:
        yield RESET_IS_A_BARRIER
    for item in change.kept:
        observed = f"a reference to {item.key!r} in generation {item.generation}"
        if transaction.generation != current:
            cause = "an older transaction stored"
            yield Violation(RESET_IS_A_BARRIER, cause, "the payload inline", observed)
        elif item.generation != current:
            cause = "reference to another generation"
            yield Violation(RESET_IS_A_BARRIER, cause, f"generation {current}", observed)
