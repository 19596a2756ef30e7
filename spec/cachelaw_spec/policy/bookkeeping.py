"""Beside its keys a cache keeps their values, counts of its space and its hits, and an order.

These are separate structures in most caches, and an operation that updates only some of them does
harm later: an old value returns, room is lost, or eviction meets a key that is not there.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.policy.model import Contents, cause_of
from cachelaw_spec.policy.operations import Access, Clear, Evict, Operation, Outcome

SIZES_ARE_EXACT = Law(
    "policy.sizes-are-exact",
    "safety",
    "A key is charged its size when it is stored, and refunded exactly that when it goes.",
    premise="a key comes or goes in a cache that reports its space",
    needs="sizes",
    harm="leak",
)


def check_space(before: Contents, after: Contents, used: int | None) -> Evidence:
    if used is not None and after.resident != before.resident:
        yield SIZES_ARE_EXACT
    if used is not None and used != after.used:
        cause = "counts too much" if used > after.used else "counts too little"
        yield Violation(SIZES_ARE_EXACT, cause, f"{after.used} used", f"{used} used")


VALUE_IS_CURRENT = Law(
    "policy.value-is-current",
    "safety",
    "A hit or an eviction yields the value that the key was last stored with.",
    premise="a value is reported",
    needs="values",
    harm="wrong-data",
)


def check_value(
    before: Contents, operation: Operation, victims: frozenset[str], value: int | None
) -> Evidence:
    """The value is that of the key that was hit, or of an eviction's one victim."""
    keys = victims if isinstance(operation, Evict | Clear) else {operation.key} & before.resident
    if value is not None and len(keys) == 1:
        yield VALUE_IS_CURRENT
        if value != (stored := before.items[min(keys)].value):
            texts = f"value {stored}", f"value {value}"
            yield Violation(VALUE_IS_CURRENT, cause_of(operation), *texts)


ABSENT_KEY_CHANGES_NOTHING = Law(
    "policy.absent-key-changes-nothing",
    "safety",
    "An operation other than an access changes nothing if its key is absent.",
    premise="such an operation",
    needs="names_keys",
    harm="waste",
)


def check_unchanged(before: Contents, operation: Operation, after: Contents) -> Evidence:
    yield ABSENT_KEY_CHANGES_NOTHING
    if after.resident != before.resident:
        texts = f"{sorted(before.resident)}", f"{sorted(after.resident)}"
        yield Violation(ABSENT_KEY_CHANGES_NOTHING, cause_of(operation), *texts)


COUNTS_ARE_EXACT = Law(
    "policy.counts-are-exact",
    "advisory",
    "An access counts as one lookup, and as one hit if it is one. Nothing else is counted.",
    premise="a cache reports its counts",
    needs="counts",
    harm="waste",
)


def check_counts(before: Contents, operation: Operation, outcome: Outcome) -> Evidence:
    """The outcome reports what this one operation added to the cache's statistics."""
    if outcome.lookups is not None and outcome.hits is not None:
        yield COUNTS_ARE_EXACT
        keys = {operation.key} if isinstance(operation, Access) else set()
        expected = len(keys), len(keys & before.resident)
        counted = outcome.lookups, outcome.hits
        if counted != expected:
            texts = [f"{lookups} lookups, {hits} hits" for lookups, hits in (expected, counted)]
            yield Violation(COUNTS_ARE_EXACT, cause_of(operation), texts[0], texts[1])
