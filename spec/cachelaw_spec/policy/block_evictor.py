"""The evictor of a prefix cache's blocks, whose order is a law and not only a profile.

The oldest access goes first, and on a tie the block that covers more tokens, so that a prefix loses
its tail before its head. An evictor that looks only at the front of a queue gets this right if
blocks join the queue in order of time. So one law has that precondition, and another does not.
"""

from typing import NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.policy.operations import Access, Operation, Traits


class Arrival(NamedTuple):
    key: str
    time: int
    tokens: int


Arrivals = tuple[Arrival, ...]
"""The keys in the order of their last accesses."""


def arrivals_after(earlier: Arrivals, operation: Operation, resident: frozenset[str]) -> Arrivals:
    """A hit moves a key to the back with its new time. It keeps its tokens."""
    arrivals = {arrival.key: arrival for arrival in earlier}
    if isinstance(operation, Access):
        tokens = arrivals.pop(operation.key, operation).tokens
        arrivals[operation.key] = Arrival(operation.key, operation.time, tokens)
    return tuple(arrival for arrival in arrivals.values() if arrival.key in resident)


OLDEST_FIRST_IF_ORDERED = Law(
    "policy.oldest-first-if-ordered",
    "policy",
    "If its keys arrived in order of access time, a block evictor drops the oldest, and on a tie "
    "one that covers the most tokens.",
    premise="a choice among keys that arrived in order of time",
    needs="by_time",
    harm="waste",
)
OLDEST_FIRST_IN_ANY_ORDER = Law(
    "policy.oldest-first-in-any-order",
    "policy",
    "A block evictor chooses in that way even if its keys did not arrive in order of access time.",
    premise="a choice among keys that arrived out of order",
    needs="by_time_in_any_order",
    harm="waste",
)


def check_order(
    traits: Traits, arrivals: Arrivals, protected: frozenset[str], victims: frozenset[str]
) -> Evidence:
    """The full scan: no key that stays is older than a victim, or as old and deeper."""
    ranks = {key: (time, -tokens) for key, time, tokens in arrivals if key not in protected}
    gone, kept = sorted(ranks.keys() & victims), sorted(ranks.keys() - victims)
    times = [arrival.time for arrival in arrivals]
    in_order = times == sorted(times)
    if gone and kept and (in_order or traits.by_time_in_any_order):
        yield (law := OLDEST_FIRST_IF_ORDERED if in_order else OLDEST_FIRST_IN_ANY_ORDER)
        victim, rival = max(gone, key=ranks.__getitem__), min(kept, key=ranks.__getitem__)
        if ranks[rival] < ranks[victim]:
            cause = "an older key" if ranks[rival][0] < ranks[victim][0] else "a deeper key"
            yield Violation(law, f"{cause} stayed", f"{rival!r} evicted", f"{victim!r} evicted")
