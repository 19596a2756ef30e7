"""Content keys: when two media items may stand for one another in a cache."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.keys.identity import content_bytes
from cachelaw_spec.keys.judge import judge
from cachelaw_spec.keys.laws import LAWS
from cachelaw_spec.keys.operations import Config, Item, Key, Keyed, Traits
from cachelaw_spec.keys.profiles import PROFILES
from cachelaw_spec.keys.state import start, why_invalid

__all__ = ["CONTRACT", "Config", "Item", "Key", "Keyed", "Traits", "content_bytes"]

CONTRACT = Contract(
    name="keys",
    summary="Content keys of media items",
    config=Config,
    traits=Traits,
    operations={Key: Keyed},
    laws=LAWS,
    start=start,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
