"""A cache of encoder outputs that requests hold. See `model.py`."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.encoder import admission, model, rollback, space, worker
from cachelaw_spec.encoder.caller import why_invalid
from cachelaw_spec.encoder.judge import State, judge
from cachelaw_spec.encoder.operations import (
    Admission,
    Admit,
    Allocate,
    Arrive,
    Chunk,
    Config,
    Embed,
    Embedded,
    EndStep,
    Found,
    Freed,
    Item,
    Lookup,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
    Row,
    Space,
    Traits,
    Undone,
)
from cachelaw_spec.encoder.profiles import PROFILES
from cachelaw_spec.listing import laws_in
from cachelaw_spec.universal import universal_laws

__all__ = [
    "CONTRACT",
    "Admission",
    "Admit",
    "Allocate",
    "Arrive",
    "Chunk",
    "Config",
    "Embed",
    "Embedded",
    "EndStep",
    "Found",
    "Freed",
    "Item",
    "Lookup",
    "Release",
    "ReleaseAll",
    "Reset",
    "Rollback",
    "Row",
    "Space",
    "Traits",
    "Undone",
]

CONTRACT = Contract(
    name="encoder",
    summary="A reference-counted cache of encoder outputs",
    config=Config,
    traits=Traits,
    operations={
        Arrive: Space,
        Lookup: Found,
        Admit: Admission,
        Allocate: Space,
        Release: Space,
        ReleaseAll: Space,
        Rollback: Undone,
        EndStep: Freed,
        Reset: Space,
        Embed: Embedded,
    },
    laws=(*laws_in(model, admission, space, worker, rollback), *universal_laws("encoder")),
    start=lambda config, traits: State(traits, model.Ledger(config.capacity_embeds, traits.reuses)),
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
