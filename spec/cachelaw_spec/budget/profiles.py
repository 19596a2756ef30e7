"""vLLM's budget, which is ours too."""

from cachelaw_spec.budget.formula import budget_of, can_be_scheduled
from cachelaw_spec.budget.operations import Build, Built, Emptied, ResetCache, Traits
from cachelaw_spec.contract import Profile


def answer(build: Build) -> Built:
    budget = budget_of(build) if can_be_scheduled(build.settings) else None
    return Built(budget, "" if budget else "max_num_batched_tokens is too small")


def step(state: tuple[()], operation: Build | ResetCache) -> tuple[tuple[()], Built | Emptied]:
    return state, answer(operation) if isinstance(operation, Build) else Emptied()


PROFILES = {
    "vllm-0.35": Profile(
        "The formula on this page. Of modalities with equally many tokens, the last in the "
        "alphabet is the largest.",
        Traits(takes_embeddings=True, embeddings_by_modality=True, resets=True),
        start=lambda _config: (),
        step=step,
    )
}
