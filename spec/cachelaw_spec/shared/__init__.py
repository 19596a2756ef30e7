"""The transactional item cache that the processes of one host share.

Read `operations` and `laws`; then `leased`, our profile, which is the design in one page; then
`judge`, which follows any engine through a history with the checks of `commits` and `departures`.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.shared import leased, proposal
from cachelaw_spec.shared.caller import why_invalid
from cachelaw_spec.shared.judge import judge
from cachelaw_spec.shared.laws import LAWS
from cachelaw_spec.shared.operations import (
    OPERATIONS,
    TORN,
    Abort,
    Answer,
    Begin,
    Commit,
    Config,
    Crash,
    Evict,
    Item,
    Lookup,
    Offer,
    Outcome,
    Read,
    Release,
    Reset,
    Stall,
    Tick,
    Touch,
)
from cachelaw_spec.shared.pacing import Pacing, pause_seconds
from cachelaw_spec.shared.state import State
from cachelaw_spec.shared.traits import Traits

__all__ = [
    "CONTRACT",
    "TORN",
    "Abort",
    "Answer",
    "Begin",
    "Commit",
    "Config",
    "Crash",
    "Evict",
    "Item",
    "Lookup",
    "Offer",
    "Outcome",
    "Pacing",
    "Read",
    "Release",
    "Reset",
    "Stall",
    "Tick",
    "Touch",
    "Traits",
    "pause_seconds",
]

CONTRACT = Contract(
    name="shared",
    summary="Transactional multi-process item cache: snapshots, leases, eviction and reset",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys(OPERATIONS, Outcome),
    laws=LAWS,
    start=State,
    why_invalid=why_invalid,
    judge=judge,
    profiles={"leased": leased.PROFILE, "vllm-pr-30373": proposal.PROFILE},
)
