"""How many of a modality's largest items a prompt and a batch may have.

The engine measures its memory with that many. So each count must be within every limit, and as
high as they allow. One item is always allowed, or the modality could not be served at all.
"""

from cachelaw_spec.budget.model import claim
from cachelaw_spec.budget.operations import Allowance, Budget, Settings
from cachelaw_spec.contract import Evidence, Law, Violation

PROMPT_IS_WITHIN_LIMITS = Law(
    "budget.prompt-is-within-limits",
    "safety",
    "Items per prompt are within the modality's limit and, if more than one, the model length.",
    premise="a listed modality has tokens",
    harm="waste",
)
BATCH_FITS_ENCODER = Law(
    "budget.batch-fits-encoder",
    "safety",
    "The tokens of a batch of one modality's items are within the encoder budget.",
    premise="a listed modality has tokens",
    harm="waste",
)
BATCH_FITS_PROMPTS = Law(
    "budget.batch-fits-prompts",
    "safety",
    "Items per batch, if more than one, are no more than the prompts of a batch can have.",
    premise="a listed modality has tokens",
    harm="waste",
)
NO_TOKENS_NO_ITEMS = Law(
    "budget.no-tokens-no-items",
    "safety",
    "A modality whose items have no tokens gets 0 items per prompt and per batch.",
    premise="a listed modality has no tokens",
    harm="waste",
)
ONE_ITEM_IS_ALLOWED = Law(
    "budget.one-item-is-allowed",
    "progress",
    "A listed modality with tokens gets at least one item per prompt and per batch.",
    premise="a listed modality has tokens",
    harm="stall",
)
NO_ROOM_IS_WASTED = Law(
    "budget.no-room-is-wasted",
    "progress",
    "One more item per prompt, or per batch, would exceed a limit.",
    premise="a listed modality has tokens",
    harm="crash",
)


def check_allowance(settings: Settings, encoder: int, limit: int, row: Allowance) -> Evidence:
    """One modality's two counts are within every limit, and neither could be one higher."""
    tokens, prompt, batch = row.tokens_per_item, row.items_per_prompt, row.items_per_batch
    if tokens == 0:
        yield claim(NO_TOKENS_NO_ITEMS, prompt == batch == 0, "no items", row)
        return
    prompts = settings.max_num_seqs
    if not settings.chunked_prefill:  # Each prompt is then whole in the batch, with an item in it.
        prompts = min(prompts, settings.max_num_batched_tokens // tokens)
    length, carried = settings.max_model_len, prompts * prompt
    yield claim(ONE_ITEM_IS_ALLOWED, min(prompt, batch) >= 1, "an item", row)
    yield claim(PROMPT_IS_WITHIN_LIMITS, prompt <= limit, "at most the limit", row)
    fits_model = prompt * tokens <= max(length, tokens)
    yield claim(PROMPT_IS_WITHIN_LIMITS, fits_model, "at most the model length", row)
    yield claim(BATCH_FITS_ENCODER, batch * tokens <= encoder, "at most the budget", row)
    yield claim(BATCH_FITS_PROMPTS, batch <= max(1, carried), "what prompts can have", row)
    # Of two margins that one more item would leave, at least one must be negative.
    margin = min(limit - (prompt + 1), length - (prompt + 1) * tokens)
    yield claim(NO_ROOM_IS_WASTED, margin < 0, "more items per prompt", row)
    margin = min(carried - (batch + 1), encoder - (batch + 1) * tokens)
    yield claim(NO_ROOM_IS_WASTED, margin < 0, "more items per batch", row)


LARGEST_IS_LARGEST = Law(
    "budget.largest-is-largest",
    "safety",
    "The largest modality is a listed one with the most tokens, or none if none is listed.",
    premise="any budget",
    harm="crash",
)


def check_largest(budget: Budget) -> Law | Violation:
    """The engine measures with this modality. A tie may go either way."""
    rows, named = budget.allowances, budget.largest_modality
    most_tokens = max((row.tokens_per_item for row in rows), default=0)
    names = [row.modality for row in rows if row.tokens_per_item == most_tokens]
    is_largest = named in names if rows else named is None
    return claim(LARGEST_IS_LARGEST, is_largest, "the one with the most tokens", named)
