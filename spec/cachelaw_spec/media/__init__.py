"""Senders that omit a media payload, and receivers that must then have it. See `model.py`."""

from cachelaw_spec.contract import Contract
from cachelaw_spec.listing import laws_in
from cachelaw_spec.media import circumstances, client_keys, counts, model, notes, retries, storage
from cachelaw_spec.media.caller import why_invalid
from cachelaw_spec.media.judge import State, judge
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
from cachelaw_spec.universal import universal_laws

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
    laws=(*laws_in(model, notes, client_keys, storage, retries, counts), *universal_laws("media")),
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES,
    circumstances=lambda state, call: circumstances.of_failure(state.config, state.events, call),
)
