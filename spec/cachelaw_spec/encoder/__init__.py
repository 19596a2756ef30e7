"""A cache of encoder outputs: entries that requests hold, and a worker that has the tensors."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.encoder.judge import judge
from cachelaw_spec.encoder.laws import LAWS
from cachelaw_spec.encoder.operations import (
    Admission,
    Admit,
    Allocate,
    Arrive,
    Config,
    EndStep,
    Found,
    Freed,
    Item,
    Lookup,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
    Space,
    Traits,
    Undone,
)
from cachelaw_spec.encoder.profiles import PROFILES
from cachelaw_spec.encoder.state import start, why_invalid

__all__ = [
    "CONTRACT",
    "Admission",
    "Admit",
    "Allocate",
    "Arrive",
    "Config",
    "EndStep",
    "Found",
    "Freed",
    "Item",
    "Lookup",
    "Release",
    "ReleaseAll",
    "Reset",
    "Rollback",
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
    },
    laws=LAWS,
    start=start,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
