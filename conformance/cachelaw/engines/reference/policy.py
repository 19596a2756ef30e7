"""The `policy` contract on `cachelaw_impl.policy`."""

from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from cachelaw.adapters.adapter import Adapter
from cachelaw_impl.policy import POLICIES, Policy, Priority, TensorCache
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Pin, Remove, Traits, Unpin

HINTS = {
    "priority": ("priority", "lasts"),
    "deepest-lru": ("time", "tokens"),
    "belady": ("next_use",),
}


class _Ours:
    """What a `Policy` and a `TensorCache` have in common."""

    cache: Policy[str] | TensorCache[str]
    now = 0

    def remove(self, operation: Remove) -> Outcome:
        return self.outcome(self.cache.remove(operation.key))

    def evict(self, _operation: Evict) -> Outcome:
        self.cache.evict()
        return self.outcome(False)

    def pin(self, operation: Pin) -> Outcome:
        return self.outcome(self.cache.pin(operation.key))

    def unpin(self, operation: Unpin) -> Outcome:
        return self.outcome(self.cache.unpin(operation.key))

    def outcome(self, hit: bool, value: int | None = None) -> Outcome:
        cache = self.cache
        used = cache.used if isinstance(cache, Policy) else cache.statistics.used_bytes
        return Outcome(hit=hit, resident=frozenset(cache), used=used, value=value)


class ReferencePolicy(_Ours):
    cache: Policy[str]

    def __init__(self, name: str, config: Config) -> None:
        kind, self.hints = POLICIES[name], HINTS.get(name, ())
        options: dict[str, Any] = {"clock": lambda: self.now} if kind is Priority else {}
        self.cache = kind(config.capacity, **options)

    def access(self, operation: Access) -> Outcome:
        self.now = max(self.now, operation.time)
        hints = {name: getattr(operation, name) for name in self.hints}
        return self.outcome(self.cache.access(operation.key, operation.size, **hints))


class ReferenceTensorCache(_Ours):
    """A value names a one-byte view, which has to be charged for the array behind it."""

    cache: TensorCache[str]

    def __init__(self, config: Config) -> None:
        self.cache = TensorCache(
            config.capacity, min_age_seconds=config.min_age_ticks, clock=lambda: self.now
        )

    def access(self, operation: Access) -> Outcome:
        self.now = max(self.now, operation.time)
        if (found := self.cache.get(operation.key)) is not None:
            return self.outcome(True, next(iter(found)))
        self.cache.put(operation.key, {operation.value: np.zeros(operation.size, np.uint8)[:1]})
        return self.outcome(False)


def _traits(name: str) -> Traits:
    by_time = name == "deepest-lru"
    return Traits(pins=True, sizes=True, by_time=by_time, by_time_in_any_order=by_time)


_adapter = partial(Adapter, "policy", version=version("cachelaw"))
ADAPTERS = [
    *(
        _adapter(partial(ReferencePolicy, name), subject=name, profile=name, traits=_traits(name))
        for name in POLICIES
    ),
    _adapter(
        ReferenceTensorCache,
        subject="tensor-cache",
        profile="lru",
        traits=Traits(pins=True, sizes=True, values=True, min_age=True),
    ),
]
