"""Our multimodal budget."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version

from cachelaw.adapters.adapter import Adapter
from cachelaw_impl.budget import Budget, Placeholder, SchedulerLimits
from cachelaw_spec import budget as spec


def mask(run: spec.Placeholder) -> list[bool] | None:
    """For each token, whether it takes an embedding. None if all do."""
    first = run.embeds // 2
    return [True] * first + [False] * run.gaps + [True] * (run.embeds - first) if run.gaps else None


def declared_tokens(build: spec.Build) -> dict[str, int] | None:
    """As a model declares them: for all its modalities, whichever are enabled."""
    tokens = {m.name: m.tokens for m in build.modalities if m.tokens is not None}
    return None if build.measured else tokens


def describe(budget: Budget) -> spec.Budget:
    rows = tuple(
        spec.Allowance(name, row.tokens_per_item, row.items_per_prompt, row.items_per_batch)
        for name, row in budget.modalities.items()
    )
    sizes = budget.compute_budget, budget.cache_size, budget.encoder_budget
    return spec.Budget(*sizes, rows, budget.largest_modality)


class ReferenceBudget:
    def __init__(self, config: spec.Config) -> None:
        self.cache: set[str] | None = set() if config.processor_cache else None

    def build(self, operation: spec.Build) -> spec.Built:
        def dummy_input(counts: Mapping[str, int]) -> dict[str, list[Placeholder]]:
            return {
                m.name: [Placeholder(r.embeds + r.gaps, mask(r)) for r in m.placeholders]
                * counts[m.name]
                for m in operation.modalities
                if m.placeholders and m.name in counts
            }

        try:
            self.budget = Budget(
                SchedulerLimits(**asdict(operation.settings)),
                {m.name: m.limit for m in operation.modalities},
                declared_tokens(operation),
                dummy_input=dummy_input,
                accepts_embeddings=[m.name for m in operation.modalities if m.accepts_embeddings],
                processor_cache=self.cache,
            )
        except ValueError as error:
            return spec.Built(None, str(error))
        return spec.Built(describe(self.budget))

    def reset_cache(self, _operation: spec.ResetCache) -> spec.Emptied:
        if self.cache is not None:
            self.cache.add("item")
        self.budget.reset_cache()
        return spec.Emptied(item_is_left=bool(self.cache))


ADAPTERS = [
    Adapter(
        "budget",
        ReferenceBudget,
        traits=spec.Traits(takes_embeddings=True, embeddings_by_modality=True, resets=True),
        profile="vllm-0.35",
        version=version("cachelaw"),
    )
]
