"""A whole engine, as its clients see it, serving a model whose answers are known in advance.

Read `model` first, and then `kv.exact`. Each further feature is a file with its laws: `reuse` and
`progress`. `explanations` finds what lay behind a wrong token, `judge` puts the checks in order,
and `operations` has the messages.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.engine import model, progress, reuse
from cachelaw_spec.engine.caller import why_invalid
from cachelaw_spec.engine.judge import judge
from cachelaw_spec.engine.operations import (
    Abort,
    ChangeWeights,
    Config,
    LoadAdapter,
    Outcome,
    Output,
    Read,
    Reset,
    Send,
    Step,
    UnloadAdapter,
)
from cachelaw_spec.engine.profiles import PROFILES
from cachelaw_spec.engine.state import State
from cachelaw_spec.engine.traits import Traits
from cachelaw_spec.kv import PLACEHOLDER, Lora, Media, Prompt
from cachelaw_spec.kv.exact import Layer
from cachelaw_spec.listing import laws_in
from cachelaw_spec.universal import universal_laws

__all__ = [
    "CONTRACT",
    "PLACEHOLDER",
    "Abort",
    "ChangeWeights",
    "Config",
    "Layer",
    "LoadAdapter",
    "Lora",
    "Media",
    "Outcome",
    "Output",
    "Prompt",
    "Read",
    "Reset",
    "Send",
    "Step",
    "Traits",
    "UnloadAdapter",
]

CONTRACT = Contract(
    name="engine",
    summary="A whole engine, serving a model whose answers are known in advance",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys(
        (Send, Step, Abort, Reset, ChangeWeights, LoadAdapter, UnloadAdapter), Outcome
    ),
    laws=(*laws_in(model, reuse, progress), *universal_laws("engine")),
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
