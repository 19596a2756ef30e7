"""The subjects of the `scheduler` contract in vLLM, as far as this release has their features."""

from dataclasses import replace
from importlib import import_module

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.releases import since
from cachelaw.engines.vllm.scheduler_core import VllmScheduler
from cachelaw.engines.vllm.scheduler_traits import ASYNC, HYBRIDS, STATES, SYNC, TEXT, with_state
from cachelaw_spec import scheduler


def _subjects() -> dict[str, tuple[type[VllmScheduler], scheduler.Traits]]:
    """A connector's module is imported only on releases that have what it needs."""
    subjects = {"sync": (VllmScheduler, SYNC), "async": (VllmScheduler, ASYNC)}
    if not since("0.15.0"):
        return subjects
    subjects["state"] = (VllmScheduler, with_state(TEXT, STATES))
    peer = import_module("cachelaw.engines.vllm.connectors.peer")
    hybrid = with_state(TEXT, HYBRIDS) if peer.FAILS_REQUESTS else TEXT
    hybrid = replace(hybrid, sessions=False, transfers=("peer",), slow_transfers=True)
    options = hybrid.options + peer.OPTIONS
    traits = replace(hybrid, loads_fail=True, options=options)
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
