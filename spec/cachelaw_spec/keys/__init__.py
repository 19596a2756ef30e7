"""Content keys: when two media items may stand for one another in a cache. See `model.py`."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.keys import arrangement, ids, model
from cachelaw_spec.keys.caller import why_invalid
from cachelaw_spec.keys.judge import judge
from cachelaw_spec.keys.operations import Config, Item, Key, Keyed, Traits, content_bytes
from cachelaw_spec.keys.profiles import PROFILES
from cachelaw_spec.listing import laws_in
from cachelaw_spec.universal import universal_laws

__all__ = ["CONTRACT", "Config", "Item", "Key", "Keyed", "Traits", "content_bytes"]

CONTRACT = Contract(
    name="keys",
    summary="Content keys of media items",
    config=Config,
    traits=Traits,
    operations={Key: Keyed},
    laws=(*laws_in(model, ids, arrangement), *universal_laws("keys")),
    start=lambda _config, traits: model.State(traits),
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
