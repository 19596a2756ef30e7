"""Measuring a model fills the processor cache with dummy items, which the budget then clears."""

from cachelaw_spec.budget.model import claim
from cachelaw_spec.budget.operations import Emptied
from cachelaw_spec.contract import Law, Violation

RESET_EMPTIES_CACHE = Law(
    "budget.reset-empties-cache",
    "safety",
    "After a reset, the processor cache has no item.",
    premise="a reset",
    needs="resets",
    harm="leak",
)


def check_reset(observation: object) -> Law | Violation:
    return claim(RESET_EMPTIES_CACHE, observation == Emptied(), "no item", observation)
