"""The budget as a function. `cachelaw verify` runs this very code on symbolic integers."""

from cachelaw_spec.budget.operations import Allowance, Budget, Build, Modality, Settings


def budget_of(build: Build) -> Budget | None:
    """The budget, or None if an item that may not be split is larger than a batch."""
    settings, counted = build.settings, token_counts(build)
    if not counted:
        return Budget(0, 0, 0)
    largest = max(tokens for _, tokens in counted)
    if not settings.chunked_mm_input and largest > settings.max_num_batched_tokens:
        return None
    compute, cache = (max(request, largest) for request in requests(settings))
    encoder = min(compute, cache)
    allowances = tuple(
        _allowance(settings, encoder, modality, tokens)
        for modality, tokens in counted
        if modality.limit > 0
    )
    first = max(allowances, key=lambda row: (row.tokens_per_item, row.modality), default=None)
    return Budget(compute, cache, encoder, allowances, first.modality if first else None)


def _allowance(settings: Settings, encoder: int, modality: Modality, tokens: int) -> Allowance:
    if tokens == 0:
        return Allowance(modality.name, 0, 0, 0)
    per_prompt = max(1, min(modality.limit, settings.max_model_len // tokens))
    per_batch = max(1, min(encoder // tokens, prompts_per_batch(settings, tokens) * per_prompt))
    return Allowance(modality.name, tokens, per_prompt, per_batch)


def prompts_per_batch(settings: Settings, tokens: int) -> int:
    """Without chunked prefill, a batch holds each of its prompts whole."""
    if settings.chunked_prefill:
        return settings.max_num_seqs
    return min(settings.max_num_seqs, settings.max_num_batched_tokens // tokens)


def requests(settings: Settings) -> tuple[int, int]:
    """The compute budget and the cache size that were asked for."""
    batch, compute = settings.max_num_batched_tokens, settings.requested_compute_budget
    return batch if compute is None else compute, settings.requested_cache_size or batch


def token_counts(build: Build) -> list[tuple[Modality, int]]:
    """The modalities that need room, in order of name, with the tokens of their largest item."""
    counted = []
    for modality in sorted(build.modalities, key=lambda modality: modality.name):
        if modality.limit > 0 or modality.accepts_embeddings:
            runs = [run.embeds for run in modality.placeholders]
            tokens = (sum(runs) if runs else None) if build.measured else modality.tokens
            if tokens is not None:
                counted.append((modality, tokens))
    return counted


def can_be_scheduled(settings: Settings) -> bool:
    """Whether a scheduler could run with these settings, whatever the model."""
    batch = settings.max_num_batched_tokens
    holds_a_prompt = settings.chunked_prefill or batch >= settings.max_model_len
    return holds_a_prompt and batch >= settings.max_num_seqs
