"""The subjects of the `scheduler` contract in vLLM, as far as this release has their features."""

from dataclasses import replace
from importlib import import_module

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.releases import since
from cachelaw.engines.vllm.scheduler_core import VllmScheduler
from cachelaw.engines.vllm.scheduler_traits import (
    ASYNC,
    STATES,
    SYNC,
    TEXT,
    with_connector,
    with_state,
)
from cachelaw_spec import scheduler


def _subjects() -> dict[str, tuple[type[VllmScheduler], scheduler.Traits]]:
    """A connector's module is imported only on releases that have what it needs."""
    subjects = {"sync": (VllmScheduler, SYNC), "async": (VllmScheduler, ASYNC)}
    if not since("0.15.0"):
        return subjects
    subjects["state"] = (VllmScheduler, with_state(TEXT, STATES))
    peer = import_module("cachelaw.engines.vllm.connectors.peer")
    traits = with_connector("peer", peer.OPTIONS, windows=since("0.23.0"))
    subjects["connector"] = (peer.Peer, replace(traits, loads_fail=True))
    offload = import_module("cachelaw.engines.vllm.connectors.offload")
    traits = with_connector("host", offload.OPTIONS, windows=since("0.21.0"))
    subjects["offload"] = (offload.Offload, replace(traits, loads_fail=since("0.36.0")))
    if since("0.19.0"):
        simple = import_module("cachelaw.engines.vllm.connectors.simple_offload")
        subjects["simple-offload"] = (simple.SimpleOffload, with_connector("host", simple.OPTIONS))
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
