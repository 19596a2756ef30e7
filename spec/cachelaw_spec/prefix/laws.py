"""The claims. Safety binds every engine, and progress binds every engine given its traits."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

HIT_IS_SOUND = Law(
    "prefix.hit-is-sound",
    "safety",
    "A reused slot holds KV computed from the same tokens, LoRA weights, media and embeddings.",
    premise="a request hits",
)
SALTS_ARE_ISOLATED = Law(
    "prefix.salts-are-isolated",
    "safety",
    "Requests with different salts share nothing.",
    premise="a block would fit a request but for its salt",
    needs="salt",
)
WRITTEN_BEFORE_READ = Law(
    "prefix.written-before-read",
    "safety",
    "A reused slot was written by an earlier forward pass, or is written in the same one.",
    premise="a request wants a block that another has yet to compute",
)
HELD_BLOCKS_ARE_SAFE = Law(
    "prefix.held-blocks-are-safe",
    "safety",
    "A block that a request holds is not handed out again or written by another.",
    premise="a request is given slots while another holds blocks",
)
NO_STALE_NAMES = Law(
    "prefix.no-stale-names",
    "safety",
    "A block that has been given new contents no longer answers for its old ones.",
    premise="a request wants a block that has been overwritten",
)
BLOCKS_ARE_CONSERVED = Law(
    "prefix.blocks-are-conserved",
    "safety",
    "Held and free blocks add up to the pool, and only running requests hold any.",
    premise="a block is taken or given back",
)
SLOTS_COVER_THE_STEP = Law(
    "prefix.slots-cover-the-step",
    "safety",
    "A running request has a slot for every position that it reads or writes.",
    premise="an allocation is granted",
)
TABLES_ARE_STABLE = Law(
    "prefix.tables-are-stable",
    "safety",
    "The blocks that hold a running request's KV stay in their places in its table.",
    premise="a request runs on across an operation",
)
DRAFTS_STAY_PRIVATE = Law(
    "prefix.drafts-stay-private",
    "safety",
    "A slot that holds a draft token is never reused.",
    premise="a request wants a block that draft tokens filled",
    needs="drafts",
)
LAST_TOKEN_IS_COMPUTED = Law(
    "prefix.last-token-is-computed",
    "safety",
    "A hit leaves at least the last token to compute, so that there are logits.",
    premise="every token of a request is in the pool",
)
REFUSAL_IS_HARMLESS = Law(
    "prefix.refusal-is-harmless",
    "safety",
    "A refused operation takes no block and changes no table.",
    premise="an operation is refused",
)
RESET_IS_TOTAL = Law(
    "prefix.reset-is-total",
    "safety",
    "After a reset succeeds, nothing written before it is reused.",
    premise="a request wants a block written before a reset",
)
COPIES_LAND_FIRST = Law(
    "prefix.copies-land-first",
    "safety",
    "A forward pass neither reads nor reuses a block whose copy is still in flight.",
    premise="a forward pass follows a copy",
    needs="host_tier",
)
WINDOW_IS_BACKED = Law(
    "prefix.window-is-backed",
    "safety",
    "From its hit on, a request has real blocks for every position that a window will read.",
    premise="a request's table has a gap behind a window",
    needs="layouts",
)
LOOKAHEAD_IS_SOUND = Law(
    "prefix.lookahead-is-sound",
    "safety",
    "A reused slot's draft KV was computed from the same tokens after it.",
    premise="a block would fit a request but for what follows it",
    needs="max_lookahead",
)
LOADS_LAND_FIRST = Law(
    "prefix.loads-land-first",
    "safety",
    "A block that a connector is still loading is not reused.",
    premise="a request wants a block that is being loaded",
    needs="connector",
)
EVENTS_ARE_ATTRIBUTABLE = Law(
    "prefix.events-are-attributable",
    "safety",
    "A stored event gives each of its keys one block of tokens, in order, following its parent.",
    premise="a block is announced",
    needs="events",
)
EVENTS_ARE_BALANCED = Law(
    "prefix.events-are-balanced",
    "safety",
    "A key is removed no more often than it was stored, and stored twice only if that is declared.",
    premise="a removal is announced",
    needs="events",
)
EVENTS_PREDICT_HITS = Law(
    "prefix.events-predict-hits",
    "safety",
    "A consumer that counts stored and removed copies can predict every hit.",
    premise="a request hits, or its blocks are announced",
    needs="events",
)
FINISHED_REQUEST_IS_FREED = Law(
    "prefix.finished-request-is-freed",
    "safety",
    "A finished request is freed at once, without the cycle collector.",
    premise="a request is released or aborted",
    needs="counts_objects",
)
BOOKKEEPING_IS_BOUNDED = Law(
    "prefix.bookkeeping-is-bounded",
    "safety",
    "The cache's bookkeeping neither keeps growing nor outlives what was evicted.",
    premise="the whole pool has turned over a dozen times",
    needs="counts_objects",
)
HIT_IS_LONGEST = Law(
    "prefix.hit-is-longest",
    "progress",
    "A request hits all of its visible prefix that cannot have been evicted.",
    premise="there has been no pressure, or a running request holds the only copy ever made",
)
WHAT_FITS_IS_ADMITTED = Law(
    "prefix.what-fits-is-admitted",
    "progress",
    "A request is not refused while all of it fits beside the running requests.",
    premise="a request fits",
)
POOL_IS_RECOVERED = Law(
    "prefix.pool-is-recovered",
    "progress",
    "Once every other request has left, one request can fill the pool.",
    premise="a lone request needs every block",
)
WINDOW_SLIDES = Law(
    "prefix.window-slides",
    "progress",
    "A request that is given slots holds no block that lies wholly behind its window.",
    premise="an allocation begins more than a block beyond a window",
    needs="layouts",
)
IDLE_RESET_SUCCEEDS = Law(
    "prefix.idle-reset-succeeds",
    "progress",
    "A reset succeeds while no request is running.",
    premise="a reset while no request is running",
)
DECODING_MAKES_NO_GARBAGE = Law(
    "prefix.decoding-makes-no-garbage",
    "advisory",
    "An allocation that neither adds nor fills a block leaves no new object for the collector.",
    premise="an allocation neither adds nor fills a block",
    needs="counts_objects",
)

LAWS = (
    HIT_IS_SOUND,
    SALTS_ARE_ISOLATED,
    WRITTEN_BEFORE_READ,
    HELD_BLOCKS_ARE_SAFE,
    NO_STALE_NAMES,
    BLOCKS_ARE_CONSERVED,
    SLOTS_COVER_THE_STEP,
    TABLES_ARE_STABLE,
    DRAFTS_STAY_PRIVATE,
    LAST_TOKEN_IS_COMPUTED,
    REFUSAL_IS_HARMLESS,
    RESET_IS_TOTAL,
    COPIES_LAND_FIRST,
    WINDOW_IS_BACKED,
    LOOKAHEAD_IS_SOUND,
    LOADS_LAND_FIRST,
    EVENTS_ARE_ATTRIBUTABLE,
    EVENTS_ARE_BALANCED,
    EVENTS_PREDICT_HITS,
    FINISHED_REQUEST_IS_FREED,
    BOOKKEEPING_IS_BOUNDED,
    HIT_IS_LONGEST,
    WHAT_FITS_IS_ADMITTED,
    POOL_IS_RECOVERED,
    WINDOW_SLIDES,
    IDLE_RESET_SUCCEEDS,
    DECODING_MAKES_NO_GARBAGE,
    *universal_laws("prefix"),
)
