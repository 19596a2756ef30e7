"""An eviction policy over keys: which ones a cache of bounded size keeps. See `model.py`."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.listing import laws_in
from cachelaw_spec.policy import block_evictor, bookkeeping, eviction, model
from cachelaw_spec.policy.judge import State, judge, why_invalid
from cachelaw_spec.policy.operations import (
    Access,
    Clear,
    Config,
    Evict,
    Outcome,
    Overwrite,
    Peek,
    Pin,
    Remove,
    Touch,
    Traits,
    Unpin,
)
from cachelaw_spec.policy.profiles import PROFILES
from cachelaw_spec.universal import universal_laws

__all__ = [
    "CONTRACT",
    "Access",
    "Clear",
    "Config",
    "Evict",
    "Outcome",
    "Overwrite",
    "Peek",
    "Pin",
    "Remove",
    "Touch",
    "Traits",
    "Unpin",
]

CONTRACT = Contract(
    name="policy",
    summary="An eviction policy over keys",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys(
        (Access, Remove, Evict, Pin, Unpin, Touch, Peek, Overwrite, Clear), Outcome
    ),
    laws=(*laws_in(model, eviction, bookkeeping, block_evictor), *universal_laws("policy")),
    start=lambda config, traits: State(traits, model.Contents(config)),
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
