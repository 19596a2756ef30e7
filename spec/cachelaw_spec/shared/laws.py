"""The claims. An item is eligible if it has the minimum age and no lease."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

COMMIT_IS_ATOMIC = Law(
    "shared.commit-is-atomic",
    "safety",
    "Items appear only at a commit, which answers every touch and offer, "
    "and stores exactly those that it answers with a reference.",
    premise="a transaction with a queue commits, aborts or dies",
)
READS_SEE_THE_SNAPSHOT = Law(
    "shared.reads-see-the-snapshot",
    "safety",
    "A lookup or read finds exactly the items that were live when its transaction began.",
    premise="a lookup or read of an item that has since come or gone",
)
READ_IS_EXACT = Law(
    "shared.read-is-exact",
    "safety",
    "What is stored, read or handed back inline is exactly what was offered.",
    premise="an item is stored, found or handed back",
)
FIRST_VALUE_WINS = Law(
    "shared.first-value-wins",
    "safety",
    "While an item is live, no other value replaces it.",
    premise="a commit has another value for a stored key",
)
PROMISED_KEY_RESOLVES = Law(
    "shared.promised-key-resolves",
    "safety",
    "A leased item stays readable, through eviction and reset, until it is released "
    "or its sender has been dead for the grace period.",
    premise="a leased item is read, is reset, or has the minimum age when space is sought",
    needs="leases",
)
MINIMUM_AGE_HOLDS = Law(
    "shared.minimum-age-holds",
    "safety",
    "Only a reset removes an item whose last use is less than the minimum age ago.",
    premise="space is sought while such an item has no lease",
)
CAPACITY_HOLDS = Law(
    "shared.capacity-holds",
    "safety",
    "No item exceeds the size limit, and the live items, "
    "leased ones of old generations included, never exceed the capacity.",
    premise="a commit has more than there is room for",
    needs="commit_decides",
)
RESET_IS_A_BARRIER = Law(
    "shared.reset-is-a-barrier",
    "safety",
    "After a reset, an older transaction stores nothing, "
    "and an older item resolves only while it is leased.",
    premise="a reset of stored items, or a commit or read from an older generation",
    needs="reset_barrier",
)
NO_ORPHAN_CHUNKS = Law(
    "shared.no-orphan-chunks",
    "safety",
    "Every stored chunk belongs to an item, and every item has all its chunks.",
    premise="an item comes or goes",
)
LEASES_END = Law(
    "shared.leases-end",
    "safety",
    "An item of an old generation goes when its last lease is released, "
    "or at the first round a grace period after a round has seen its sender dead.",
    premise="the last lease of such an item ends",
    needs="leases",
)
IS_LINEARIZABLE = Law(
    "shared.is-linearizable",
    "safety",
    "Each call of each process takes effect at one instant between its start and its end, "
    "and a killed process's last call wholly or not at all.",
    premise="a call overlaps one of another process",
    needs="processes",
)
EVICTION_PROGRESSES = Law(
    "shared.eviction-progresses",
    "progress",
    "At or above its threshold, a round evicts if any item is eligible, "
    "be it at exactly the minimum age.",
    premise="such a round, with no snapshot stalled",
)
WHAT_FITS_IS_ADMITTED = Law(
    "shared.what-fits-is-admitted",
    "progress",
    "A commit of the current generation keeps an item that is stored, "
    "or that is within the size limit and fits once eligible items are evicted.",
    premise="such a commit with a queue, with no snapshot stalled",
    needs="commit_decides",
)
NO_NEEDLESS_EVICTION = Law(
    "shared.no-needless-eviction",
    "progress",
    "An item is evicted only by a round at or above the threshold, or to make room for another.",
    premise="an operation while an item is eligible",
)
OLDEST_GOES_FIRST = Law(
    "shared.oldest-goes-first",
    "policy",
    "Eligible items are evicted in the order of their last use, "
    "passing over those that the evicting commit names.",
    premise="an eviction that leaves an eligible item",
    needs="exact_order",
)

LAWS = (
    COMMIT_IS_ATOMIC,
    READS_SEE_THE_SNAPSHOT,
    READ_IS_EXACT,
    FIRST_VALUE_WINS,
    PROMISED_KEY_RESOLVES,
    MINIMUM_AGE_HOLDS,
    CAPACITY_HOLDS,
    RESET_IS_A_BARRIER,
    NO_ORPHAN_CHUNKS,
    LEASES_END,
    IS_LINEARIZABLE,
    EVICTION_PROGRESSES,
    WHAT_FITS_IS_ADMITTED,
    NO_NEEDLESS_EVICTION,
    OLDEST_GOES_FIRST,
    *universal_laws("shared"),
)
