"""A small scheduler that joins the prefix cache, the encoder cache and the budget."""

from cachelaw_impl.scheduler.plan import Job, Output, Plan, Work
from cachelaw_impl.scheduler.scheduler import Scheduler

__all__ = ["Job", "Output", "Plan", "Scheduler", "Work"]
