"""A LoRA adapter changes the model's weights for the requests that name it.

It is therefore a part of a prefix's identity, which the laws of `model` cover. Besides, a worker
has room for the weights of only a few adapters, and cannot run a batch that needs more.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.scheduler.operations import Plan
from cachelaw_spec.scheduler.state import State

LORA_BUDGET_HOLDS = Law(
    "scheduler.lora-budget-holds",
    "safety",
    "The requests of a step use no more LoRA adapters than `max_loras`.",
    premise="a step reaches that limit",
    needs="lora",
    harm="crash",
)


def check_budget(state: State, plan: Plan) -> Evidence:
    """The base model takes no room."""
    if limit := state.config.max_loras:
        used = len({state.arrivals[work.request].prompt.lora for work in plan.work} - {None})
        if used == limit:
            yield LORA_BUDGET_HOLDS
        elif used > limit:
            yield Violation(LORA_BUDGET_HOLDS, "too many adapters", str(limit), str(used))
