"""The `policy` contract on LMCache's in-process policies, called as its CPU backend does."""

from dataclasses import dataclass
from functools import partial

import lmcache
from lmcache.inprocess.v1.storage_backend.cache_policy import get_cache_policy

from cachelaw.adapters.adapter import Adapter
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Pin, Remove, Traits, Unpin


@dataclass
class _Chunk:
    """All that a policy reads of a `MemoryObj`."""

    can_evict: bool = True


class LmcachePolicy:
    def __init__(self, name: str, config: Config) -> None:
        self.capacity, self.policy = config.capacity, get_cache_policy(name)
        self.chunks = self.policy.init_mutable_mapping()

    def access(self, operation: Access) -> Outcome:
        if hit := operation.key in self.chunks:
            self.policy.update_on_hit(operation.key, self.chunks)
        elif len(self.chunks) < self.capacity or self.evict_one():
            self.chunks[operation.key] = _Chunk()
            self.policy.update_on_put(operation.key)
        return self.outcome(hit)

    def remove(self, operation: Remove) -> Outcome:
        if hit := self.chunks.pop(operation.key, None) is not None:
            self.policy.update_on_force_evict(operation.key)
        return self.outcome(hit)

    def evict(self, _operation: Evict) -> Outcome:
        self.evict_one()
        return self.outcome(False)

    def pin(self, operation: Pin | Unpin) -> Outcome:
        if hit := operation.key in self.chunks:
            self.chunks[operation.key].can_evict = isinstance(operation, Unpin)
        return self.outcome(hit)

    unpin = pin

    def evict_one(self) -> bool:
        victims = self.policy.get_evict_candidates(self.chunks, num_candidates=1)
        for key in victims:
            del self.chunks[key]
        return bool(victims)

    def outcome(self, hit: bool) -> Outcome:
        return Outcome(hit=hit, resident=frozenset(self.chunks))


ADAPTERS = [
    Adapter(
        "policy",
        partial(LmcachePolicy, name),
        traits=Traits(pins=True),
        profile=name,
        subject=name,
        version=lmcache.__version__,
    )
    for name in ("lru", "fifo", "mru", "lfu")
]
