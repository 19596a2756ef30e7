"""vLLM's `LRUCache`, in the two ways it is used: media by size, and LoRA adapters with pins.

It raises on purpose when asked for what cannot be done. Those errors are passed over here, and the
judge sees from the contents whether the refusal was right.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm.releases import VERSION
from cachelaw_spec import policy as spec
from cachelaw_spec.policy import Access, Config, Outcome, Traits

try:
    from vllm.utils.cache import LRUCache
except ImportError:  # 0.11.0
    from vllm.utils import LRUCache

_PUT = LRUCache.put_if_fits if hasattr(LRUCache, "put_if_fits") else LRUCache.put


class _Watched(LRUCache):  # type: ignore[misc]
    """With the hook by which vLLM's cache of LoRA adapters learns of a removal."""

    removed: Access | None = None

    def _on_remove(self, _key: str, value: Access) -> None:
        self.removed = value


class VllmLruCache:
    """A key's value is the access that stored it, which knows its size."""

    def __init__(self, config: Config) -> None:
        self.cache = _Watched(config.capacity, getsizeof=attrgetter("size"))

    def access(self, operation: Access) -> Outcome:
        if (stored := self.cache.get(operation.key)) is None:
            with suppress(ValueError, RuntimeError):  # It is too large, or all keys are pinned.
                _PUT(self.cache, operation.key, operation)
        return self.outcome(stored is not None, stored)

    def remove(self, operation: spec.Remove) -> Outcome:
        return self.outcome(self.cache.pop(operation.key, None) is not None)

    def evict(self, _operation: spec.Evict) -> Outcome:
        self.cache.removed = None
        with suppress(RuntimeError):  # All keys are pinned.
            self.cache.remove_oldest()
        return self.outcome(False, self.cache.removed)

    def pin(self, operation: spec.Pin) -> Outcome:
        with suppress(ValueError):
            self.cache.pin(operation.key)
        return self.outcome(operation.key in self.cache.pinned_items)

    def unpin(self, operation: spec.Unpin) -> Outcome:
        with suppress(KeyError):
            self.cache._unpin(operation.key)
        return self.outcome(operation.key in self.cache)

    def touch(self, operation: spec.Touch) -> Outcome:
        self.cache.touch(operation.key)
        return self.outcome(operation.key in self.cache)

    def peek(self, operation: spec.Peek) -> Outcome:
        stored = self.cache.peek(operation.key)
        return self.outcome(stored is not None, stored)

    def overwrite(self, operation: spec.Overwrite) -> Outcome:
        if (stored := self.cache.cache.get(operation.key)) is not None:
            self.cache.put(operation.key, replace(stored, value=operation.value))
        return self.outcome(stored is not None)

    def clear(self, _operation: spec.Clear) -> Outcome:
        self.cache.clear()
        return self.outcome(False)

    def outcome(self, hit: bool, stored: Access | None = None) -> Outcome:
        cache, counted = self.cache, self.cache.stat(delta=True)
        return Outcome(
            hit=hit,
            resident=frozenset(key for key in cache.cache if key in cache),
            used=round(cache.usage * cache.capacity),
            value=stored.value if stored else None,
            lookups=counted.total,
            hits=counted.hits,
        )


_TRAITS = Traits(
    values=True,
    touches=True,
    peeks=hasattr(LRUCache, "peek"),
    overwrites=True,
    clears=True,
    counts=True,
)
_adapter = partial(Adapter, "policy", VllmLruCache, profile="lru", version=VERSION)
ADAPTERS = [
    _adapter(subject="lru-cache-sized", traits=replace(_TRAITS, sizes=True)),
    _adapter(subject="lru-cache-pinned", traits=replace(_TRAITS, pins=True)),
]
