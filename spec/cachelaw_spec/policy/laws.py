"""The claims that hold for every policy. The order of eviction is left to profiles."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

CAPACITY_HOLDS = Law(
    "policy.capacity-holds",
    "safety",
    "The cache never holds more keys than its capacity.",
    premise="a new key arrives at a full cache",
)
HIT_MEANS_RESIDENT = Law(
    "policy.hit-means-resident",
    "safety",
    "An operation reports a hit exactly when its key was in the cache.",
    premise="an access or a removal",
)
GONE_STAYS_GONE = Law(
    "policy.gone-stays-gone",
    "safety",
    "A key that was removed, evicted or never stored is absent until it is accessed.",
    premise="an operation on a cache that is not empty",
)
ACCESSED_KEY_IS_KEPT = Law(
    "policy.accessed-key-is-kept",
    "progress",
    "A key is in the cache right after it is accessed.",
    premise="an access",
)
NO_NEEDLESS_EVICTION = Law(
    "policy.no-needless-eviction",
    "progress",
    "A key goes only when it is removed, to make room, or as the one eviction asked for.",
    premise="an operation on a cache that is not empty",
)
EVICTION_SUCCEEDS = Law(
    "policy.eviction-succeeds",
    "progress",
    "A cache that holds a key can evict one.",
    premise="an eviction from a cache that is not empty",
)

LAWS = (
    CAPACITY_HOLDS,
    HIT_MEANS_RESIDENT,
    GONE_STAYS_GONE,
    ACCESSED_KEY_IS_KEPT,
    NO_NEEDLESS_EVICTION,
    EVICTION_SUCCEEDS,
    *universal_laws("policy"),
)
