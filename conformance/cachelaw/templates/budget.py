"""An adapter for `budget`. Put your own calculation in place of `Budget`."""

from collections.abc import Mapping
from dataclasses import asdict

from cachelaw import Adapter
from cachelaw_impl.budget import Budget, Placeholder, SchedulerLimits
from cachelaw_spec import budget


class MyBudget:
    def __init__(self, config: budget.Config) -> None:
        self.config = config

    def build(self, op: budget.Build) -> budget.Built:
        """Work the budget out for a model and its settings, or say why they are refused."""

        def dummy_input(counts: Mapping[str, int]) -> dict[str, list[Placeholder]]:
            """What the model's processor makes of its largest items."""
            return {
                each.name: [*map(placeholder, each.placeholders)] * counts[each.name]
                for each in op.modalities
                if each.placeholders and each.name in counts
            }

        declared = {each.name: each.tokens for each in op.modalities if each.tokens is not None}
        try:
            made = Budget(
                SchedulerLimits(**asdict(op.settings)),
                {each.name: each.limit for each in op.modalities},
                None if op.measured else declared,
                dummy_input=dummy_input,
            )
        except ValueError as error:
            return budget.Built(None, str(error))
        rows = tuple(
            budget.Allowance(name, row.tokens_per_item, row.items_per_prompt, row.items_per_batch)
            for name, row in made.modalities.items()
        )
        sizes = made.compute_budget, made.cache_size, made.encoder_budget
        return budget.Built(budget.Budget(*sizes, rows, made.largest_modality))


def placeholder(run: budget.Placeholder) -> Placeholder:
    """Its gaps are tokens that take no embedding."""
    return Placeholder(run.embeds + run.gaps, [True] * run.embeds + [False] * run.gaps)


adapter = Adapter("budget", MyBudget, traits=budget.Traits(), engine="mine")
