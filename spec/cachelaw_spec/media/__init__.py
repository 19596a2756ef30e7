"""Senders that omit a media payload, and receivers that must then have it."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.media.caller import why_invalid
from cachelaw_spec.media.judge import judge
from cachelaw_spec.media.laws import LAWS
from cachelaw_spec.media.operations import (
    DAMAGED,
    Config,
    Deliver,
    Finish,
    Item,
    Outcome,
    Reject,
    Reset,
    Resume,
    Run,
    Send,
    Traits,
    key_of,
    label,
)
from cachelaw_spec.media.profiles import PROFILES
from cachelaw_spec.media.state import State
from cachelaw_spec.media.strains import circumstances

__all__ = [
    "CONTRACT",
    "DAMAGED",
    "Config",
    "Deliver",
    "Finish",
    "Item",
    "Outcome",
    "Reject",
    "Reset",
    "Resume",
    "Run",
    "Send",
    "Traits",
    "key_of",
    "label",
]

CONTRACT = Contract(
    name="media",
    summary="Senders that omit a payload, and receivers that must then have it",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys((Send, Reject, Deliver, Run, Resume, Finish, Reset), Outcome),
    laws=LAWS,
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
    circumstances=circumstances,
)
