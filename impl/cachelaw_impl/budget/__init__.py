"""How many media items fit a prompt and a batch, and how large the encoder cache must be."""

from cachelaw_impl.budget.budget import Allowance, Budget, Placeholder
from cachelaw_impl.budget.limits import SchedulerLimits

__all__ = ["Allowance", "Budget", "Placeholder", "SchedulerLimits"]
