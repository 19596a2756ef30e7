"""What a cache without leases still guarantees, as a caller sees it.

This judge looks at no item. It remembers which keys were answered with a reference, and when.
"""

from typing import NamedTuple

from cachelaw_spec.contract import Judgement, Law, Violation, judgement
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.shared import operations as op

FRESH_KEY_RESOLVES = Law(
    "fresh-key-resolves",
    "safety",
    "A key resolves in a snapshot taken less than the minimum age after a commit answered it "
    "with a reference, unless a reset came between.",
    premise="such a key is read",
    harm="crash",
)


class Memory(NamedTuple):
    within: int
    """For how many ticks a reference is good."""
    ages: FrozenMap[str, int] = FrozenMap()
    queued: FrozenMap[str, tuple[str, ...]] = FrozenMap()
    fresh: FrozenMap[str, frozenset[str]] = FrozenMap()
    """For each open transaction with an empty queue, the keys that were fresh when it began."""


def judge(memory: Memory, operation: op.Operation, outcome: op.Outcome) -> Judgement:
    """Remember each reference until it is too old, and charge a read that misses a fresh one."""
    within, ages, queued, fresh = memory
    evidence: list[Law | Violation] = []
    match operation:
        case op.Begin(actor):
            fresh = fresh.updated({actor: frozenset(ages)})
        case op.Touch(actor, key) | op.Offer(actor, key):
            queued = queued.updated({actor: (*queued.get(actor, ()), key)})
            fresh = fresh.without([actor])
        case op.Commit(actor) | op.Abort(actor) | op.Crash(actor):
            pairs = zip(queued.get(actor, ()), outcome.answers, strict=False)
            ages = ages.updated({key: 0 for key, answer in pairs if answer.inline is None})
            queued, fresh = queued.without([actor]), fresh.without([actor])
        case op.Tick(ticks):
            ages = FrozenMap(
                {key: age + ticks for key, age in ages.items() if age + ticks < within}
            )
        case op.Reset():
            ages = FrozenMap()
        case op.Read(actor, key) if key in fresh.get(actor, ()):
            missed = Violation(FRESH_KEY_RESOLVES, "read missed", f"the item {key!r}", "a miss")
            evidence.append(missed if outcome.value is None else FRESH_KEY_RESOLVES)
    return judgement(Memory(within, ages, queued, fresh), evidence)
