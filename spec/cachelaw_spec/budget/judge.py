"""Holds a budget against the laws. `cachelaw verify` runs this code too on symbolic integers."""

from dataclasses import replace

from cachelaw_spec.budget import laws
from cachelaw_spec.budget.formula import prompts_per_batch, requests, scheduler_fault, token_counts
from cachelaw_spec.budget.operations import (
    Allowance,
    Budget,
    Build,
    Built,
    Emptied,
    Modality,
    ResetCache,
    Settings,
)
from cachelaw_spec.budget.state import State
from cachelaw_spec.contract import Evidence, Judgement, Law, Violation, judgement

Counted = list[tuple[Modality, int]]


def judge(state: State, operation: Build | ResetCache, observation: Built | Emptied) -> Judgement:
    if isinstance(operation, Build) and isinstance(observation, Built):
        counted = token_counts(operation, with_gaps=not state.traits.counts_embeddings)
        evidence = _check_answer(operation.settings, counted, observation)
        return judgement(replace(state, has_budget=observation.budget is not None), evidence)
    emptied = observation == Emptied()
    return judgement(state, [_claim(laws.RESET_EMPTIES_CACHE, emptied, "no item", observation)])


def _claim(law: Law, holds: bool, expected: str, observed: object) -> Law | Violation:
    """The law if it holds, or else its violation, with what was expected as the cause."""
    return law if holds else Violation(law, f"expected {expected}", expected, str(observed))


def _check_answer(settings: Settings, counted: Counted, built: Built) -> Evidence:
    largest = max((tokens for _, tokens in counted), default=0)
    fault = scheduler_fault(settings)
    if not fault and not settings.chunked_mm_input and largest > settings.max_num_batched_tokens:
        fault = "a whole item exceeds a batch"
    if not fault:
        yield _claim(laws.POSSIBLE_IS_ACCEPTED, built.budget is not None, "a budget", built.reason)
        if built.budget:
            yield from _check_budget(settings, counted, largest, built.budget)
    elif built.budget:
        yield Violation(laws.IMPOSSIBLE_IS_REFUSED, fault, "a refusal", "a budget")
    else:
        yield laws.IMPOSSIBLE_IS_REFUSED
        named = "max_num_batched_tokens" in built.reason
        yield _claim(laws.REFUSAL_NAMES_SETTING, named, "the setting's name", built.reason)


def _check_budget(settings: Settings, counted: Counted, largest: int, budget: Budget) -> Evidence:
    enabled = [(modality, tokens) for modality, tokens in counted if modality.limit > 0]
    rows = sorted(budget.allowances, key=lambda row: row.modality)
    expected = [(modality.name, tokens) for modality, tokens in enabled]
    listed = [(row.modality, row.tokens_per_item) for row in rows]
    yield laws.TABLE_IS_EXACT
    if listed != expected:
        surplus = len(listed) - len(expected)
        cause = "a row too many" if surplus > 0 else "a row too few" if surplus else "another count"
        yield Violation(laws.TABLE_IS_EXACT, cause, str(dict(expected)), str(dict(listed)))
        return  # All else follows from the counts, and would be the same fault told again.
    sizes = zip((budget.compute_budget, budget.cache_size), requests(settings), strict=True)
    for name, (size, request) in zip(("compute budget", "cache size"), sizes, strict=True):
        if counted:
            yield _claim(laws.LARGEST_ITEM_FITS, size >= largest, f"room in the {name}", size)
        least, most = (request, max(request, largest)) if counted else (0, 0)
        yield _claim(laws.REQUESTS_ARE_KEPT, least <= size <= most, f"the requested {name}", size)
    encoder = budget.encoder_budget
    is_least = encoder == min(budget.compute_budget, budget.cache_size)
    yield _claim(laws.ENCODER_BUDGET_IS_LEAST, is_least, "the smaller", encoder)
    for (modality, _), row in zip(enabled, rows, strict=True):
        yield from _check_allowance(settings, encoder, modality.limit, row)
    most_tokens = max((row.tokens_per_item for row in rows), default=0)
    names = [row.modality for row in rows if row.tokens_per_item == most_tokens]
    named = budget.largest_modality
    is_largest = named in names if rows else named is None
    yield _claim(laws.LARGEST_IS_LARGEST, is_largest, "the one with the most tokens", named)


def _check_allowance(settings: Settings, encoder: int, limit: int, row: Allowance) -> Evidence:
    tokens, prompt, batch = row.tokens_per_item, row.items_per_prompt, row.items_per_batch
    if tokens == 0:
        yield _claim(laws.NO_TOKENS_NO_ITEMS, prompt == batch == 0, "no items", row)
        return
    length, carried = settings.max_model_len, prompts_per_batch(settings, tokens) * prompt
    yield _claim(laws.ONE_ITEM_IS_ALLOWED, min(prompt, batch) >= 1, "an item", row)
    yield _claim(laws.PROMPT_IS_WITHIN_LIMITS, prompt <= limit, "at most the limit", row)
    fits_model = prompt * tokens <= max(length, tokens)
    yield _claim(laws.PROMPT_IS_WITHIN_LIMITS, fits_model, "at most the model length", row)
    yield _claim(laws.BATCH_FITS_ENCODER, batch * tokens <= encoder, "at most the budget", row)
    yield _claim(laws.BATCH_FITS_PROMPTS, batch <= max(1, carried), "what prompts can have", row)
    # Of two margins that one more item would leave, at least one must be negative.
    margin = min(limit - (prompt + 1), length - (prompt + 1) * tokens)
    yield _claim(laws.NO_ROOM_IS_WASTED, margin < 0, "more items per prompt", row)
    margin = min(carried - (batch + 1), encoder - (batch + 1) * tokens)
    yield _claim(laws.NO_ROOM_IS_WASTED, margin < 0, "more items per batch", row)
