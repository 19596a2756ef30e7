"""An eviction policy over keys: which ones a cache of bounded size keeps."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.policy.judge import judge
from cachelaw_spec.policy.laws import LAWS
from cachelaw_spec.policy.operations import (
    Access,
    Config,
    Evict,
    Outcome,
    Pin,
    Remove,
    Traits,
    Unpin,
)
from cachelaw_spec.policy.profiles import PROFILES
from cachelaw_spec.policy.state import start, why_invalid

__all__ = ["CONTRACT", "Access", "Config", "Evict", "Outcome", "Pin", "Remove", "Traits", "Unpin"]

CONTRACT = Contract(
    name="policy",
    summary="An eviction policy over keys",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys((Access, Remove, Evict, Pin, Unpin), Outcome),
    laws=LAWS,
    start=start,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
