"""The subjects of the `scheduler` contract in vLLM, as far as this release has their features."""

from dataclasses import replace
from importlib import import_module

from vllm.v1.core.sched.scheduler import Scheduler

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.releases import since, takes
from cachelaw.engines.vllm.scheduler_core import VllmScheduler
from cachelaw.engines.vllm.scheduler_setup import OPTIONS
from cachelaw_spec import scheduler
from cachelaw_spec.scheduler.traits import Layouts

_WINDOWS: Layouts = (("full", "sliding"), ("sliding", "full"), ("sliding",))
_MORE_WINDOWS: Layouts = (("full", "sliding", "sliding"), ("full", "chunked-local"))
_HYBRIDS: Layouts = (("full", "state"), ("full", "state"), ("full", "sliding"))
_STATES: Layouts = (
    *[("full", "state")] * 3,
    ("state", "full"),
    ("state",),
    ("full", "state", "state"),
    ("full", "state", "sliding"),
)
_SCALES = ((2, 2), (2, 2), (4, 4), (1, 2), (2, 2, 2)) if since("0.35.0") else ()
_CHECKPOINTS = ("mid-chunk checkpoints", "junction checkpoints") if since("0.35.0") else ()

SYNC = scheduler.Traits(
    salt=True,
    priorities=True,
    drafts=True,
    media=True,
    whole_items=True,
    sizes_encoder_cache=since("0.35.0"),
    reset_preempts=takes(Scheduler.reset_prefix_cache, "reset_running_requests"),
    resets_encoder=hasattr(Scheduler, "reset_encoder_cache"),
    lora=True,
    layouts=_WINDOWS + (_MORE_WINDOWS if releases.MIXES_WINDOWS else ()),
    sessions=since("0.15.0"),
    lists_free_blocks=True,
    options=OPTIONS,
)
ASYNC = replace(
    SYNC,
    drafts=since("0.11.1"),
    drafts_must_fit=True,
    plans_in_flight=(2, 3) if since("0.15.0") else (2,),
)
TEXT = replace(
    ASYNC,
    media=False,
    whole_items=False,
    sizes_encoder_cache=False,
    resets_encoder=False,
    plans_in_flight=(1, 1, 2, 2, 3),
    layouts=(),
)
"""Where the subjects with state and transfers start from. Media are left to the two above."""


def _with_state(traits: scheduler.Traits, layouts: Layouts) -> scheduler.Traits:
    options = traits.options + _CHECKPOINTS
    return replace(traits, state=True, layouts=layouts, scales=_SCALES, options=options)


def _subjects() -> dict[str, tuple[type[VllmScheduler], scheduler.Traits]]:
    """A connector's module is imported only on releases that have what it needs."""
    subjects = {"sync": (VllmScheduler, SYNC), "async": (VllmScheduler, ASYNC)}
    if not since("0.15.0"):
        return subjects
    subjects["state"] = (VllmScheduler, _with_state(TEXT, _STATES))
    peer = import_module("cachelaw.engines.vllm.connectors.peer")
    hybrid = _with_state(TEXT, _HYBRIDS) if peer.FAILS_REQUESTS else TEXT
    hybrid = replace(hybrid, sessions=False)
    options = hybrid.options + peer.OPTIONS
    traits = replace(hybrid, transfers=("peer",), loads_fail=True, options=options)
    subjects["connector"] = (peer.Peer, traits)
    if not since("0.26.0"):
        return subjects
    tier = replace(hybrid, transfers=("host",))
    offload = import_module("cachelaw.engines.vllm.connectors.offload")
    options = tuple(dict.fromkeys(tier.options + offload.OPTIONS))
    traits = replace(tier, loads_fail=since("0.36.0"), options=options)
    subjects["offload"] = (offload.Offload, traits)
    simple = import_module("cachelaw.engines.vllm.connectors.simple_offload")
    traits = replace(tier, options=tier.options + simple.OPTIONS)
    subjects["simple-offload"] = (simple.SimpleOffload, traits)
    return subjects


def try_every_call(kind: type[VllmScheduler], traits: scheduler.Traits) -> None:
    """An API that changed may fail deep inside vLLM. It must do so now, and not as a finding."""
    kinds = traits.layouts[0] if traits.layouts else ("full",)
    config = scheduler.Config(
        *(2, 24, 8, 2, 0, True, max(traits.plans_in_flight), int(traits.drafts)),
        max_item_tokens=2 * traits.media,
        layers=tuple(scheduler.Layers(each, 2 * (each == "sliding")) for each in kinds),
        max_loras=1,
        host_blocks=24 * ("host" in traits.transfers),
    )
    loop, lora = kind(config), scheduler.Lora("name", 1, "path")
    images = (scheduler.Media("image", 0, 2),) * traits.media
    prompt = scheduler.Prompt((0, 0, 1), "salt", lora, images)
    loop.arrive(scheduler.Arrive("finishes", prompt, (1, 2, 3), remote_tokens=2))
    loop.arrive(scheduler.Arrive("aborted", prompt, (1, 2, 3)))
    loop.step(scheduler.Step(("aborted",)))
    for _ in range(16):
        loop.step(scheduler.Step())
    loop.reset(scheduler.Reset(traits.reset_preempts, traits.resets_encoder))


ADAPTERS = []
for _subject, (_kind, _traits) in _subjects().items():
    try_every_call(_kind, _traits)
    ADAPTERS.append(
        Adapter("scheduler", _kind, subject=_subject, traits=_traits, version=releases.VERSION)
    )
