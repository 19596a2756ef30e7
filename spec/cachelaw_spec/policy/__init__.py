"""An eviction policy over keys: which ones a cache of bounded size keeps."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.policy.judge import State, judge
from cachelaw_spec.policy.laws import LAWS
from cachelaw_spec.policy.operations import Access, Config, Evict, Outcome, Remove, Traits
from cachelaw_spec.policy.profiles import PROFILES

__all__ = ["CONTRACT", "Access", "Config", "Evict", "Outcome", "Remove", "Traits"]

CONTRACT = Contract(
    name="policy",
    summary="An eviction policy over keys",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys((Access, Remove, Evict), Outcome),
    laws=LAWS,
    start=lambda config, _traits: State(config),
    objection=lambda _state, _operation: None,
    judge=judge,
    profiles=PROFILES,
)
