"""The claims. None says whom a scheduler serves first, or whom it preempts."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

PLAN_IS_EXECUTABLE = Law(
    "scheduler.plan-is-executable",
    "safety",
    "A plan computes only tokens that a live request has, in slots that its table covers.",
    premise="a plan has work",
)
HIT_IS_COMPUTED = Law(
    "scheduler.hit-is-computed",
    "safety",
    "Every position that a request skips as a hit was written with this request's prefix.",
    premise="a request starts or resumes with a hit",
)
KV_IS_KEPT = Law(
    "scheduler.kv-is-kept",
    "safety",
    "Every other position that a request reads was written with its prefix, and still holds it.",
    premise="a request runs on from an earlier step",
)
REJECTED_DRAFTS_ARE_REWRITTEN = Law(
    "scheduler.rejected-drafts-are-rewritten",
    "safety",
    "A request goes on from its first rejected draft token, and so writes that slot again.",
    premise="a request runs on after a rejected draft",
    needs="drafts",
)
RESET_IS_TOTAL = Law(
    "scheduler.reset-is-total",
    "safety",
    "After a reset succeeds, no KV written before it is read.",
    premise="a request starts whose first block was written before a reset",
)
ENCODER_OUTPUT_IS_RESIDENT = Law(
    "scheduler.encoder-output-is-resident",
    "safety",
    "The worker has the encoder output of every media position that it computes.",
    premise="a step computes a media position",
    needs="media",
)
ITEMS_STAY_WHOLE = Law(
    "scheduler.items-stay-whole",
    "safety",
    "With `whole_items`, no request's share of a step ends inside a media item.",
    premise="a step computes a media position under that setting",
    needs="whole_items",
)
TOKEN_BUDGET_HOLDS = Law(
    "scheduler.token-budget-holds",
    "safety",
    "A step has no more tokens and requests than the configuration allows.",
    premise="a step reaches either limit",
)
ENCODER_BUDGET_HOLDS = Law(
    "scheduler.encoder-budget-holds",
    "safety",
    "A step encodes no more than the encoder's budget, and the worker's outputs fit their cache.",
    premise="a step encodes an item",
    needs="media",
)
ANSWER_IS_DELIVERED = Law(
    "scheduler.answer-is-delivered",
    "safety",
    "A client gets each token of its answer once and in order, and the finish with the last.",
    premise="a client is told something",
)
EVERYTHING_IS_FREED = Law(
    "scheduler.everything-is-freed",
    "safety",
    "An idle engine holds no block and no encoder output, and its worker no request.",
    premise="the engine falls idle",
)
REQUESTS_FINISH = Law(
    "scheduler.requests-finish",
    "progress",
    "A request that fits the pool is accepted, and an engine left alone finishes all that it has.",
    premise="a request finishes",
)

LAWS = (
    PLAN_IS_EXECUTABLE,
    HIT_IS_COMPUTED,
    KV_IS_KEPT,
    REJECTED_DRAFTS_ARE_REWRITTEN,
    RESET_IS_TOTAL,
    ENCODER_OUTPUT_IS_RESIDENT,
    ITEMS_STAY_WHOLE,
    TOKEN_BUDGET_HOLDS,
    ENCODER_BUDGET_HOLDS,
    ANSWER_IS_DELIVERED,
    EVERYTHING_IS_FREED,
    REQUESTS_FINISH,
    *universal_laws("scheduler"),
)
