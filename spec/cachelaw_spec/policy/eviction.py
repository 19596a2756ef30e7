"""When a key may go. A *victim* is one that left without being removed.

A pin protects what is in use, such as the adapter of a running request. A minimum age protects what
another process may be about to read. Any other key may go, but only when room is wanted.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.policy.model import Contents, cause_of
from cachelaw_spec.policy.operations import Access, Evict, Operation

PINNED_KEY_STAYS = Law(
    "policy.pinned-key-stays",
    "safety",
    "A pinned key is never evicted.",
    premise="a victim is wanted while a key is pinned",
    needs="pins",
    harm="crash",
)
YOUNG_KEY_STAYS = Law(
    "policy.young-key-stays",
    "safety",
    "A key is not evicted within the minimum age of its last access.",
    premise="a victim is wanted while a key is young",
    needs="min_age",
    harm="crash",
)


def check_protection(before: Contents, operation: Operation, victims: frozenset[str]) -> Evidence:
    wanted = isinstance(operation, Evict) or before.needs_room(operation)
    for law, keys in ((PINNED_KEY_STAYS, before.pinned), (YOUNG_KEY_STAYS, before.young)):
        if keys and wanted:
            yield law
        if lost := sorted(keys & victims):
            yield Violation(law, cause_of(operation), f"{lost} kept", f"{sorted(victims)} evicted")


NO_NEEDLESS_EVICTION = Law(
    "policy.no-needless-eviction",
    "progress",
    "A key goes only when it is removed, to make room for one that fits, or as the one eviction "
    "asked for.",
    premise="an operation on a cache that is not empty",
    harm="waste",
)
EVICTION_SUCCEEDS = Law(
    "policy.eviction-succeeds",
    "progress",
    "A cache that holds a key that is neither pinned nor young can evict one.",
    premise="an eviction from such a cache",
    needs="evicts_on_demand",
    harm="stall",
)


def check_victims(
    before: Contents, operation: Operation, after: Contents, victims: frozenset[str]
) -> Evidence:
    """No more keys go than are needed, and one goes when an eviction is asked for."""
    if before.items:
        yield NO_NEEDLESS_EVICTION
    if victims and not _are_needed(before, operation, after, victims):
        texts = "fewer evicted", f"{sorted(victims)} evicted"
        yield Violation(NO_NEEDLESS_EVICTION, cause_of(operation), *texts)
    if isinstance(operation, Evict) and before.resident - before.protected:
        yield EVICTION_SUCCEEDS
        if not victims:
            yield Violation(EVICTION_SUCCEEDS, "nothing evicted", "one victim", "none")


def _are_needed(
    before: Contents, operation: Operation, after: Contents, victims: frozenset[str]
) -> bool:
    """In some order of the victims, there was no room until the last had gone."""
    if isinstance(operation, Evict):
        return len(victims) == 1
    stored = isinstance(operation, Access) and operation.key in after.resident - before.resident
    largest = max(before.items[key].size for key in victims)
    return stored and before.needs_room(operation) and after.used + largest > after.config.capacity
