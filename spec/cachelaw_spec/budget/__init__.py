"""The multimodal budget: how many media items fit a prompt and a batch. See `model.py`."""

from cachelaw_spec.budget import allowances, model, refusals, reset
from cachelaw_spec.budget.caller import why_invalid
from cachelaw_spec.budget.formula import budget_of
from cachelaw_spec.budget.judge import State, judge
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
from cachelaw_spec.contract import Contract
from cachelaw_spec.listing import laws_in
from cachelaw_spec.universal import universal_laws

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
    laws=(*laws_in(model, allowances, refusals, reset), *universal_laws("budget")),
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
