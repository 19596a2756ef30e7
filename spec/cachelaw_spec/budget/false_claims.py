"""Claims about a budget that sound right and are false. No engine is held to them."""

from cachelaw_spec.budget.operations import Budget, Settings
from cachelaw_spec.contract import Evidence, Law, Violation


def _claim(name: str, text: str) -> Law:
    return Law(name, "advisory", text, premise="a listed modality")


PROMPT_FITS_MODEL = _claim("prompt-fits-model", "The items of a prompt fit the model length.")
BATCH_FITS_STEP = _claim(
    "batch-fits-step", "Without chunked prefill, the items of a batch fit the tokens of a batch."
)
SMALL_ITEMS_FIT_STEP = _claim(
    "small-items-fit-step",
    "Without chunked prefill, the items of a batch fit the tokens of a batch if one item does.",
)
BATCH_HOLDS_PROMPT = _claim("batch-holds-prompt", "A batch has as many items as a prompt, or more.")
MODALITIES_FIT_TOGETHER = _claim(
    "modalities-fit-together", "A batch of each modality fits the encoder budget at once."
)
FALSE_OF_ONE = (PROMPT_FITS_MODEL, BATCH_FITS_STEP, BATCH_HOLDS_PROMPT)
FALSE_OF_TWO = (SMALL_ITEMS_FIT_STEP, MODALITIES_FIT_TOGETHER)
"""It takes a second modality to break these."""


def check_claim(claim: Law, settings: Settings, budget: Budget) -> Evidence:
    """Hold a budget to one of the claims, so that `cachelaw verify` can find where it fails."""
    length, step = settings.max_model_len, settings.max_num_batched_tokens
    if claim is MODALITIES_FIT_TOGETHER:
        total = sum(row.items_per_batch * row.tokens_per_item for row in budget.allowances)
        yield _at_most(claim, total, budget.encoder_budget, "tokens")
    for row in budget.allowances:
        tokens, prompt, batch = row.tokens_per_item, row.items_per_prompt, row.items_per_batch
        if claim is PROMPT_FITS_MODEL:
            yield _at_most(claim, prompt * tokens, length, f"{row.modality} tokens")
        elif claim is BATCH_HOLDS_PROMPT:
            yield _at_most(claim, prompt, batch, f"{row.modality} items per prompt")
        elif not settings.chunked_prefill and (
            claim is BATCH_FITS_STEP or (claim is SMALL_ITEMS_FIT_STEP and tokens <= step)
        ):
            yield _at_most(claim, batch * tokens, step, f"{row.modality} tokens")


def _at_most(claim: Law, count: int, bound: int, what: str) -> Law | Violation:
    if count <= bound:
        return claim
    return Violation(claim, "too many", f"at most {bound}", f"{count} {what}")
