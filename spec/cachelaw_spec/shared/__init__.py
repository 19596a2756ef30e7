"""The transactional item cache that the processes of one host share.

Read `model` first: what leases and the minimum age promise. Each further feature is a file with its
laws: `commits`, `reads`, `resets`, `admission`, `eviction` and `processes`. `judge` runs their
checks, and `leased`, our profile, is one cache that passes them, in one page. `arena` looks inside
a commit, at the pages of large payloads.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.listing import laws_in
from cachelaw_spec.shared import (
    admission,
    commits,
    eviction,
    leased,
    model,
    processes,
    proposal,
    reads,
    resets,
)
from cachelaw_spec.shared.caller import why_invalid
from cachelaw_spec.shared.judge import judge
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
from cachelaw_spec.shared.traits import Traits
from cachelaw_spec.universal import universal_laws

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

_LAWS = laws_in(model, commits, reads, resets, admission, eviction, processes)
CONTRACT = Contract(
    name="shared",
    summary="Transactional multi-process item cache: snapshots, leases, eviction and reset",
    config=Config,
    traits=Traits,
    operations=dict.fromkeys(OPERATIONS, Outcome),
    laws=(*_LAWS, *universal_laws("shared")),
    start=model.State,
    why_invalid=why_invalid,
    judge=judge,
    profiles={"leased": leased.PROFILE, "vllm-pr-30373": proposal.PROFILE},
    concurrency=processes.CONCURRENCY,
)
