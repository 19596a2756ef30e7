"""The claims that hold for every budget. Only the breaking of a tie is left to profiles."""

from cachelaw_spec.contract import Law
from cachelaw_spec.universal import universal_laws

IMPOSSIBLE_IS_REFUSED = Law(
    "budget.impossible-is-refused",
    "safety",
    "Settings are refused if a batch cannot hold a token of each sequence, or a prompt or item "
    "that may not be split.",
    premise="such settings",
)
TABLE_IS_EXACT = Law(
    "budget.table-is-exact",
    "safety",
    "Exactly the modalities with a positive limit and a token count are listed, with that count.",
    premise="any budget",
)
LARGEST_ITEM_FITS = Law(
    "budget.largest-item-fits",
    "safety",
    "The compute budget and the cache size each hold the largest item of any modality.",
    premise="a modality needs room",
)
REQUESTS_ARE_KEPT = Law(
    "budget.requests-are-kept",
    "safety",
    "The compute budget and the cache size are as requested, unless the largest item needs more, "
    "and 0 if no modality needs room.",
    premise="any budget",
)
ENCODER_BUDGET_IS_LEAST = Law(
    "budget.encoder-budget-is-least",
    "safety",
    "The encoder budget is the smaller of the compute budget and the cache size.",
    premise="any budget",
)
PROMPT_IS_WITHIN_LIMITS = Law(
    "budget.prompt-is-within-limits",
    "safety",
    "Items per prompt are within the modality's limit and, if more than one, the model length.",
    premise="a listed modality has tokens",
)
BATCH_FITS_ENCODER = Law(
    "budget.batch-fits-encoder",
    "safety",
    "The tokens of a batch of one modality's items are within the encoder budget.",
    premise="a listed modality has tokens",
)
BATCH_FITS_PROMPTS = Law(
    "budget.batch-fits-prompts",
    "safety",
    "Items per batch, if more than one, are no more than the prompts of a batch can have.",
    premise="a listed modality has tokens",
)
NO_TOKENS_NO_ITEMS = Law(
    "budget.no-tokens-no-items",
    "safety",
    "A modality whose items have no tokens gets 0 items per prompt and per batch.",
    premise="a listed modality has no tokens",
)
LARGEST_IS_LARGEST = Law(
    "budget.largest-is-largest",
    "safety",
    "The largest modality is a listed one with the most tokens, or none if none is listed.",
    premise="any budget",
)
RESET_EMPTIES_CACHE = Law(
    "budget.reset-empties-cache",
    "safety",
    "After a reset, the processor cache has no item.",
    premise="a reset",
    needs="resets",
)
POSSIBLE_IS_ACCEPTED = Law(
    "budget.possible-is-accepted",
    "progress",
    "Any other settings get a budget.",
    premise="such settings",
)
ONE_ITEM_IS_ALLOWED = Law(
    "budget.one-item-is-allowed",
    "progress",
    "A listed modality with tokens gets at least one item per prompt and per batch.",
    premise="a listed modality has tokens",
)
NO_ROOM_IS_WASTED = Law(
    "budget.no-room-is-wasted",
    "progress",
    "One more item per prompt, or per batch, would exceed a limit.",
    premise="a listed modality has tokens",
)
REFUSAL_NAMES_SETTING = Law(
    "budget.refusal-names-setting",
    "advisory",
    "A refusal names `max_num_batched_tokens`, the setting to raise.",
    premise="impossible settings are refused",
)

BUDGET_LAWS = (
    IMPOSSIBLE_IS_REFUSED,
    POSSIBLE_IS_ACCEPTED,
    TABLE_IS_EXACT,
    LARGEST_ITEM_FITS,
    REQUESTS_ARE_KEPT,
    ENCODER_BUDGET_IS_LEAST,
    PROMPT_IS_WITHIN_LIMITS,
    BATCH_FITS_ENCODER,
    BATCH_FITS_PROMPTS,
    NO_TOKENS_NO_ITEMS,
    ONE_ITEM_IS_ALLOWED,
    NO_ROOM_IS_WASTED,
    LARGEST_IS_LARGEST,
    REFUSAL_NAMES_SETTING,
)
"""Those about the answer to `build`."""
LAWS = (*BUDGET_LAWS, RESET_EMPTIES_CACHE, *universal_laws("budget"))
