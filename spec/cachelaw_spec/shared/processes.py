"""Several processes at once: what can be observed of them, and what must hold.

The other files take each operation to be one atomic step. Real calls take time and overlap, and a
process can be killed in one. A cache is right if its calls could have been such steps, in some
order that agrees with when they started and ended. A transaction is thus two instants, its snapshot
and its commit, and a process's death is the operation `Crash`.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, combinations, product

from cachelaw_spec.concurrency import Concurrency
from cachelaw_spec.contract import Law
from cachelaw_spec.shared import operations as op
from cachelaw_spec.shared.effects import advance
from cachelaw_spec.shared.model import State
from cachelaw_spec.shared.operations import Answer, Operation, Outcome

IS_LINEARIZABLE = Law(
    "shared.is-linearizable",
    "safety",
    "Each call of each process takes effect at one instant between its start and its end, "
    "and a killed process's last call wholly or not at all.",
    premise="a call overlaps one of another process",
    needs="processes",
    harm="wrong-data",
)


def visible(operation: Operation, outcome: Outcome) -> Outcome:
    """While others are at work, the live items "after" a call mean nothing.

    So only `Begin` lists them: those of the snapshot that it took.
    """
    if isinstance(operation, op.Begin):
        return outcome
    return Outcome(value=outcome.value, answers=outcome.answers)


def completions(state: State, operation: Operation, seen: Outcome | None) -> Iterator[Outcome]:
    """The whole outcomes that may lie behind a visible one: each choice of items to lose.

    The fewest losses come first. A commit, a round or a reset may lose any item, for the judge to
    rule on. Another call can lose only what its lease no longer protects.
    """
    if seen and isinstance(operation, op.Begin):
        yield seen
        return
    may_go = sorted(state.items)
    if not isinstance(operation, op.Commit | op.Evict | op.Reset):
        unprotected = state.leased - advance(state, operation).promised
        may_go = [item for item in may_go if item.reference in unprotected]
    for outcome in [seen] if seen else _unseen(state, operation):
        kept = []
        if isinstance(operation, op.Commit):
            kept = state.transactions[operation.actor].kept(outcome)
        first = {item.reference: item for item in reversed(kept) if not state.find(item.reference)}
        for lost in chain.from_iterable(combinations(may_go, n) for n in range(len(may_go) + 1)):
            yield replace(outcome, items=state.items.difference(lost).union(first.values()))


def _unseen(state: State, operation: Operation) -> Iterator[Outcome]:
    """What a killed call might have answered: for a commit, either answer to each entry."""
    queue = state.transactions[operation.actor].queue if isinstance(operation, op.Commit) else ()
    choices = [(Answer(generation=state.generation), Answer(inline=q.item.value)) for q in queue]
    return (Outcome(answers=answers) for answers in product(*choices))


CONCURRENCY = Concurrency(IS_LINEARIZABLE, op.Crash, visible, completions)
