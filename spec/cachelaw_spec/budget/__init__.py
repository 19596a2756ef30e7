"""The multimodal budget: how many media items fit a prompt and a batch."""

from cachelaw_spec.budget.formula import budget_of
from cachelaw_spec.budget.judge import judge
from cachelaw_spec.budget.laws import LAWS
from cachelaw_spec.budget.operations import (
    Allowance,
    Budget,
    Build,
    Built,
    Config,
    Emptied,
    Modality,
    Placeholder,
    ResetCache,
    Settings,
    Traits,
)
from cachelaw_spec.budget.profiles import PROFILES
from cachelaw_spec.budget.state import start, why_invalid
from cachelaw_spec.contract import Contract

__all__ = [
    "CONTRACT",
    "Allowance",
    "Budget",
    "Build",
    "Built",
    "Config",
    "Emptied",
    "Modality",
    "Placeholder",
    "ResetCache",
    "Settings",
    "Traits",
    "budget_of",
]

CONTRACT = Contract(
    name="budget",
    summary="How many media items fit a prompt and a batch",
    config=Config,
    traits=Traits,
    operations={Build: Built, ResetCache: Emptied},
    laws=LAWS,
    start=start,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
