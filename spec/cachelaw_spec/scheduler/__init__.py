"""An engine's step loop, which uses the caches, with a worker that computes nothing.

Read `model` first. Each further feature is a file with its laws: `plans`, `drafts`, `resets`,
`groups`, `recurrent`, `ownership`, `transfers` with `actions`, `sessions`, `lora`, `encoder`,
`answers`, `progress` and `turns`. `judge` puts them in order, `config` and `operations` have the
messages, and `sampling` says which tokens the worker samples.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.kv import PLACEHOLDER, Layers, Lora, Media, Prompt
from cachelaw_spec.listing import laws_in
from cachelaw_spec.scheduler import (
    answers,
    drafts,
    encoder,
    groups,
    lora,
    model,
    ownership,
    plans,
    progress,
    recurrent,
    resets,
    transfers,
    turns,
)
from cachelaw_spec.scheduler.caller import why_invalid
from cachelaw_spec.scheduler.config import Config
from cachelaw_spec.scheduler.judge import judge
from cachelaw_spec.scheduler.operations import (
    STOP,
    Abort,
    Action,
    Arrive,
    Checkpoint,
    Outcome,
    Plan,
    Report,
    Reset,
    Step,
    Work,
)
from cachelaw_spec.scheduler.profiles import PROFILES
from cachelaw_spec.scheduler.state import start
from cachelaw_spec.scheduler.traits import Traits
from cachelaw_spec.universal import universal_laws

__all__ = [
    "CONTRACT",
    "PLACEHOLDER",
    "STOP",
    "Abort",
    "Action",
    "Arrive",
    "Checkpoint",
    "Config",
    "Layers",
    "Lora",
    "Media",
    "Outcome",
    "Plan",
    "Prompt",
    "Report",
    "Reset",
    "Step",
    "Traits",
    "Work",
]

CONTRACT = Contract(
    name="scheduler",
    summary="An engine's step loop on its caches, with a worker in shadow memory",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys((Arrive, Step, Abort, Reset), Outcome),
    laws=(
        *laws_in(plans, model, drafts, resets, groups, recurrent, ownership),
        *laws_in(transfers, lora, encoder, answers, progress, turns),
        *universal_laws("scheduler"),
    ),
    start=start,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
