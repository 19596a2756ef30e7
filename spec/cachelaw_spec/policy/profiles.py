"""One model for each policy. Its docstring states its choices."""

from dataclasses import replace

from cachelaw_spec.contract import Profile
from cachelaw_spec.policy.arc import Arc
from cachelaw_spec.policy.model import Contents
from cachelaw_spec.policy.operations import Config, Traits
from cachelaw_spec.policy.order import Model, Order, step
from cachelaw_spec.policy.several_queues import S3Fifo, Sieve, Slru
from cachelaw_spec.policy.single_queue import (
    Belady,
    Clock,
    DeepestLru,
    Fifo,
    Lfu,
    Lru,
    Mru,
    Priority,
)
from cachelaw_spec.policy.variants import FrontScan, LruByRelease, VllmArc

_TRAITS = Traits(pins=True, sizes=True, values=True, min_age=True)


def _profile(order: type[Order], **traits: bool) -> Profile:
    def start(config: Config) -> Model:
        return Model(Contents(config), order(config.capacity))

    summary = " ".join((order.__doc__ or "").split())
    return Profile(summary, replace(_TRAITS, **traits), start, step)


PROFILES = {
    "lru": _profile(Lru),
    "fifo": _profile(Fifo),
    "mru": _profile(Mru),
    "lfu": _profile(Lfu),
    "clock": _profile(Clock),
    "sieve": _profile(Sieve),
    "s3-fifo": _profile(S3Fifo),
    "arc": _profile(Arc),
    "slru": _profile(Slru),
    "priority": _profile(Priority),
    "deepest-lru": _profile(DeepestLru, by_time=True, by_time_in_any_order=True),
    "belady": _profile(Belady),
    "front-scan": _profile(FrontScan, by_time=True),
    "lru-by-release": _profile(LruByRelease),
    "vllm-arc": _profile(VllmArc),
}
