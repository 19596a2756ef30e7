"""vLLM's `LRUCache`, in the two ways it is used: media by size, and LoRA adapters with pins."""

from functools import partial

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.cachetools.policy import CachetoolsPolicy
from cachelaw.engines.vllm.releases import VERSION
from cachelaw_spec.policy import Access, Outcome, Pin, Traits, Unpin

try:
    from vllm.utils.cache import LRUCache
except ImportError:  # 0.11.0
    from vllm.utils import LRUCache


class VllmLruCache(CachetoolsPolicy):
    """It raises on purpose when asked to pin an absent key, or to evict when all are pinned."""

    def pin(self, operation: Pin) -> Outcome:
        if hit := operation.key in self.cache:
            self.cache.pin(operation.key)
        return self.outcome(hit)

    def unpin(self, operation: Unpin) -> Outcome:
        if hit := operation.key in self.cache:
            self.cache._unpin(operation.key)
        return self.outcome(hit)

    def takes(self, operation: Access) -> bool:
        return bool(operation.size + len(self.cache.pinned_items) <= self.cache.maxsize)

    def has_victim(self) -> bool:
        return len(self.cache) > len(self.cache.pinned_items)


_adapter = partial(
    Adapter, "policy", partial(VllmLruCache, LRUCache), profile="lru", version=VERSION
)
ADAPTERS = [
    _adapter(subject="lru-cache-sized", traits=Traits(sizes=True, values=True)),
    _adapter(subject="lru-cache-pinned", traits=Traits(pins=True, values=True)),
]
