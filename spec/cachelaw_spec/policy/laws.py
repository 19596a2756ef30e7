"""The claims that hold for every policy. But for the block evictor's, order is left to profiles."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

CAPACITY_HOLDS = Law(
    "policy.capacity-holds",
    "safety",
    "The sizes of the keys in the cache never sum to more than its capacity.",
    premise="a new key is larger than the free space",
)
HIT_MEANS_RESIDENT = Law(
    "policy.hit-means-resident",
    "safety",
    "An operation reports a hit exactly when its key was in the cache.",
    premise="an operation on a key",
)
GONE_STAYS_GONE = Law(
    "policy.gone-stays-gone",
    "safety",
    "A key that was removed, evicted or never stored is absent until it is accessed.",
    premise="an operation on a cache that is not empty",
)
PINNED_KEY_STAYS = Law(
    "policy.pinned-key-stays",
    "safety",
    "A pinned key is never evicted.",
    premise="a victim is wanted while a key is pinned",
    needs="pins",
)
YOUNG_KEY_STAYS = Law(
    "policy.young-key-stays",
    "safety",
    "A key is not evicted within the minimum age of its last access.",
    premise="a victim is wanted while a key is young",
    needs="min_age",
)
SIZES_ARE_EXACT = Law(
    "policy.sizes-are-exact",
    "safety",
    "A key is charged its size when it is stored, and refunded exactly that when it goes.",
    premise="a key comes or goes in a cache that reports its space",
    needs="sizes",
)
VALUE_IS_CURRENT = Law(
    "policy.value-is-current",
    "safety",
    "A hit or an eviction yields the value that the key was last stored with.",
    premise="a value is reported",
    needs="values",
)
ABSENT_KEY_CHANGES_NOTHING = Law(
    "policy.absent-key-changes-nothing",
    "safety",
    "Removing, pinning or unpinning a key that is absent changes nothing.",
    premise="such an operation",
    needs="names_keys",
)
ACCESSED_KEY_IS_KEPT = Law(
    "policy.accessed-key-is-kept",
    "progress",
    "A key that fits beside the pinned and young keys is in the cache right after it is accessed.",
    premise="an access to such a key",
)
NO_NEEDLESS_EVICTION = Law(
    "policy.no-needless-eviction",
    "progress",
    "A key goes only when it is removed, to make room for one that fits, or as the one eviction "
    "asked for.",
    premise="an operation on a cache that is not empty",
)
EVICTION_SUCCEEDS = Law(
    "policy.eviction-succeeds",
    "progress",
    "A cache that holds a key that is neither pinned nor young can evict one.",
    premise="an eviction from such a cache",
    needs="evicts_on_demand",
)
OLDEST_FIRST_IF_ORDERED = Law(
    "policy.oldest-first-if-ordered",
    "policy",
    "If its keys arrived in order of access time, a block evictor drops the oldest, and on a tie "
    "one that covers the most tokens.",
    premise="a choice among keys that arrived in order of time",
    needs="by_time",
)
OLDEST_FIRST_IN_ANY_ORDER = Law(
    "policy.oldest-first-in-any-order",
    "policy",
    "A block evictor chooses in that way even if its keys did not arrive in order of access time.",
    premise="a choice among keys that arrived out of order",
    needs="by_time_in_any_order",
)

LAWS = (
    CAPACITY_HOLDS,
    HIT_MEANS_RESIDENT,
    GONE_STAYS_GONE,
    PINNED_KEY_STAYS,
    YOUNG_KEY_STAYS,
    SIZES_ARE_EXACT,
    VALUE_IS_CURRENT,
    ABSENT_KEY_CHANGES_NOTHING,
    ACCESSED_KEY_IS_KEPT,
    NO_NEEDLESS_EVICTION,
    EVICTION_SUCCEEDS,
    OLDEST_FIRST_IF_ORDERED,
    OLDEST_FIRST_IN_ANY_ORDER,
    *universal_laws("policy"),
)
