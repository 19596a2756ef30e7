"""An engine's step loop, which uses the caches, with a worker that computes nothing.

Read `operations` and `laws`; then `model`, which says what the worker samples, and `judge`, which
performs each plan in shadow memory with the checks of `kv` and `encoding`, and follows the
requests with those of `progress`.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.prefix.identity import PLACEHOLDER, Media, Prompt
from cachelaw_spec.scheduler.caller import why_invalid
from cachelaw_spec.scheduler.judge import judge
from cachelaw_spec.scheduler.laws import LAWS
from cachelaw_spec.scheduler.operations import (
    STOP,
    Abort,
    Arrive,
    Config,
    Outcome,
    Plan,
    Report,
    Reset,
    Step,
    Work,
)
from cachelaw_spec.scheduler.profiles import PROFILES
from cachelaw_spec.scheduler.state import State
from cachelaw_spec.scheduler.traits import Traits

__all__ = [
    "CONTRACT",
    "PLACEHOLDER",
    "STOP",
    "Abort",
    "Arrive",
    "Config",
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
    laws=LAWS,
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
)
