"""The paged KV prefix cache: one pool of blocks, for one or more KV groups.

Read `model` first. Each file after it adds one matter, with its laws beside their checks:

    hits        more ways for a hit to be wrong     windows     several groups, sliding windows
    tables      every block is accounted for        drafts      speculative decoding
    eviction    which hits an engine must find      recurrent   Mamba and linear attention
    admission   which calls it must not refuse      connector   KV that was computed elsewhere
    merges      duplicates that become one block    copies      the host tier, copy-on-write
    garbage     what it leaves for the collector    events      what it tells a router

`judge` calls them in turn. `config`, `operations`, `traits` and `caller` say what may be asked,
`state` is what the judge remembers, and `profiles` has the exact choices of vLLM, SGLang and ours.
"""

from cachelaw_spec.contract import Contract
from cachelaw_spec.kv import PLACEHOLDER, Layers, Lora, Media, Prompt, prefix_of, stamp
from cachelaw_spec.prefix.caller import why_invalid
from cachelaw_spec.prefix.config import Config
from cachelaw_spec.prefix.judge import LAWS, judge
from cachelaw_spec.prefix.operations import (
    Abort,
    Admit,
    Advance,
    Commit,
    Copy,
    Event,
    Extend,
    Outcome,
    Preempt,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.profiles import orders, sglang, vllm
from cachelaw_spec.prefix.state import start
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
    "Layers",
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
    start=start,
    why_invalid=why_invalid,
    judge=judge,
    profiles=vllm.PROFILES | sglang.PROFILES | orders.PROFILES,
)
