"""The rules that a caller must keep."""

from cachelaw_spec.budget.judge import State
from cachelaw_spec.budget.operations import Build, Modality, ResetCache, Traits


def why_invalid(state: State, operation: Build | ResetCache) -> str | None:
    """Why a caller may not do this now, or None if it may."""
    if isinstance(operation, ResetCache):
        return None if state.traits.resets and state.has_budget else "no budget can reset a cache"
    settings, modalities = operation.settings, operation.modalities
    if min(settings.max_model_len, settings.max_num_seqs, settings.max_num_batched_tokens) < 1:
        return "max_model_len, max_num_seqs and max_num_batched_tokens are at least 1"
    if settings.requested_cache_size is not None and settings.requested_cache_size < 1:
        return "requested_cache_size is at least 1"
    counts = [settings.requested_compute_budget, *(n for m in modalities for n in _numbers(m))]
    if min((count for count in counts if count is not None), default=0) < 0:
        return "a count is negative"
    if len({modality.name for modality in modalities}) < len(modalities):
        return "two modalities have one name"
    return _against_embeddings(state.traits, modalities)


def _against_embeddings(traits: Traits, modalities: tuple[Modality, ...]) -> str | None:
    accepts = [modality.accepts_embeddings for modality in modalities]
    if not traits.takes_embeddings and any(accepts):
        return "the budget knows nothing of ready-made embeddings"
    if not traits.embeddings_by_modality and any(accepts) and not all(accepts):
        return "either all modalities accept embeddings, or none does"
    return None


def _numbers(modality: Modality) -> list[int | None]:
    runs = modality.placeholders
    return [modality.limit, modality.tokens, *(n for run in runs for n in (run.embeds, run.gaps))]
