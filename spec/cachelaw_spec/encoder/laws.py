"""The claims that hold for every encoder cache. The order of eviction is left to profiles."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

HIT_IS_SOUND = Law(
    "encoder.hit-is-sound",
    "safety",
    "A lookup hits only a key that was allocated and has not been evicted, rolled back or reset.",
    premise="a lookup of a key that is not cached",
)
KEY_HAS_ONE_SIZE = Law(
    "encoder.key-has-one-size",
    "safety",
    "A lookup never hits an entry of another size.",
    premise="a lookup of a key that is cached with another size",
    needs="reuses_and_checks_sizes",
)
HELD_IS_KEPT = Law(
    "encoder.held-is-kept",
    "safety",
    "An entry stays until every position that holds it is released.",
    premise="room is wanted, or its key is looked up, while an entry is held",
    needs="reuses",
)
CAPACITY_HOLDS = Law(
    "encoder.capacity-holds",
    "safety",
    "After an admission, the item and what was promised fit beside everything that stays.",
    premise="an item and what was promised exceed the free room",
)
COMPUTE_BUDGET_HOLDS = Law(
    "encoder.compute-budget-holds",
    "safety",
    "An item larger than the compute budget that is left is refused.",
    premise="such an item asks for room",
)
SPACE_IS_CONSERVED = Law(
    "encoder.space-is-conserved",
    "safety",
    "Held, idle and free room sum to the capacity.",
    premise="any operation",
    needs="reports_space",
)
NOTHING_LEAKS = Law(
    "encoder.nothing-leaks",
    "safety",
    "Once nothing is held, all of the capacity can be had again.",
    premise="an item that fits asks for room while nothing is held",
)
WORKER_HAS_ENTRIES = Law(
    "encoder.worker-has-entries",
    "safety",
    "After a step, the worker has the output of every entry.",
    premise="a step ends while there is an entry",
    needs="reuses",
)
WORKER_DROPS_THE_REST = Law(
    "encoder.worker-drops-the-rest",
    "safety",
    "After a step, the worker has no output that is neither cached nor held.",
    premise="a step ends while the worker has such an output",
)
ROLLBACK_SPARES_OTHERS = Law(
    "encoder.rollback-spares-others",
    "safety",
    "A rollback is refused if another request holds one of its entries.",
    premise="such a rollback",
    needs="reuses_and_rolls_back",
)
CACHED_IS_FOUND = Law(
    "encoder.cached-is-found",
    "progress",
    "A lookup of an idle entry hits.",
    premise="such a lookup",
    needs="reuses",
)
WHAT_FITS_IS_ADMITTED = Law(
    "encoder.what-fits-is-admitted",
    "progress",
    "An item within the compute budget is admitted if it fits beside what is held and promised.",
    premise="such an item asks for room while something is held",
)
NO_NEEDLESS_EVICTION = Law(
    "encoder.no-needless-eviction",
    "progress",
    "Nothing is evicted for an item that is refused, or that fits the free room.",
    premise="such an item asks for room while an entry is idle",
    needs="reuses",
)
ROLLBACK_SUCCEEDS = Law(
    "encoder.rollback-succeeds",
    "progress",
    "A rollback that concerns no other request is done.",
    premise="such a rollback",
    needs="rolls_back",
)
FREED_IS_ABSENT = Law(
    "encoder.freed-is-absent",
    "advisory",
    "The worker is not told to drop a key that was evicted and allocated again in the same step.",
    premise="a step allocates a key that the worker has",
    needs="reuses",
)

LAWS = (
    HIT_IS_SOUND,
    KEY_HAS_ONE_SIZE,
    HELD_IS_KEPT,
    CAPACITY_HOLDS,
    COMPUTE_BUDGET_HOLDS,
    SPACE_IS_CONSERVED,
    NOTHING_LEAKS,
    WORKER_HAS_ENTRIES,
    WORKER_DROPS_THE_REST,
    ROLLBACK_SPARES_OTHERS,
    CACHED_IS_FOUND,
    WHAT_FITS_IS_ADMITTED,
    NO_NEEDLESS_EVICTION,
    ROLLBACK_SUCCEEDS,
    FREED_IS_ABSENT,
    *universal_laws("encoder"),
)
