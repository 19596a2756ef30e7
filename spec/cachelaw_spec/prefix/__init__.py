"""The paged KV prefix cache: one pool of blocks, for one or more KV groups.

Read `identity` (what makes two prefixes the same), `operations` and `laws`; then `judge`, which
follows an engine through a history with the checks of `hits`, `tables` and `progress`. `windows`,
`events`, `copies` and `garbage` matter only to engines with those traits.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.kv import PLACEHOLDER, Lora, Media, Prompt, prefix_of, stamp
from cachelaw_spec.prefix.caller import why_invalid
from cachelaw_spec.prefix.judge import judge
from cachelaw_spec.prefix.laws import LAWS
from cachelaw_spec.prefix.operations import (
    Abort,
    Admit,
    Advance,
    Commit,
    Config,
    Copy,
    Event,
    Extend,
    Outcome,
    Preempt,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.profiles import PROFILES
from cachelaw_spec.prefix.radix import PROFILES as RADIX_PROFILES
from cachelaw_spec.prefix.state import State
from cachelaw_spec.prefix.traits import Traits

__all__ = [
    "CONTRACT",
    "PLACEHOLDER",
    "Abort",
    "Admit",
    "Advance",
    "Commit",
    "Config",
    "Copy",
    "Event",
    "Extend",
    "Lora",
    "Media",
    "Outcome",
    "Preempt",
    "Prompt",
    "Release",
    "Reset",
    "Resume",
    "Traits",
    "prefix_of",
    "stamp",
]

CONTRACT = Contract(
    name="prefix",
    summary="Paged KV prefix cache: block tables, sharing and eviction",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys(
        (Admit, Advance, Extend, Commit, Release, Abort, Preempt, Resume, Reset), Outcome
    ),
    laws=LAWS,
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles=PROFILES | RADIX_PROFILES,
)
