"""The `policy` contract on LMCache's `LocalCPUBackend`, called as its cache engine calls it.

A key is a chunk. Its value is written into the memory that the backend allocates, and read back.
"""

from functools import partial
from typing import Any

import lmcache
import torch
from lmcache.inprocess.v1.config import LMCacheEngineConfig
from lmcache.inprocess.v1.storage_backend.local_cpu_backend import LocalCPUBackend
from lmcache.utils import CacheEngineKey
from lmcache.v1.memory_allocators.tensor_memory_allocator import TensorMemoryAllocator

from cachelaw.adapters.adapter import Adapter
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Pin, Remove, Traits, Unpin

_CHUNK, _DTYPE = torch.Size((1, 1, 1, 1)), torch.int64


class LmcachePolicy:
    def __init__(self, settings: Any, config: Config) -> None:
        memory = torch.zeros(config.capacity, dtype=_DTYPE)
        allocator = TensorMemoryAllocator(memory, align_bytes=_DTYPE.itemsize)
        self.backend = LocalCPUBackend(settings, dst_device="cpu", memory_allocator=allocator)
        self.numbers: dict[str, int] = {}

    def access(self, operation: Access) -> Outcome:
        """A lookup pins what it finds, until that has been retrieved. What it misses is stored."""
        key = self.key_of(operation.key)
        if self.backend.contains(key, pin=True):
            self.backend.touch_cache()
            chunk = self.backend.get_blocking(key)
            value = chunk.tensor.item()
            self.backend.unpin(key)
            chunk.ref_count_down()
            return self.outcome(True, value)
        if chunk := self.allocate():
            chunk.tensor.fill_(operation.value)
            self.backend.batched_submit_put_task([key], [chunk])
            chunk.ref_count_down()
        return self.outcome(False)

    def remove(self, operation: Remove) -> Outcome:
        return self.outcome(self.backend.remove(self.key_of(operation.key)))

    def evict(self, _operation: Evict) -> Outcome:
        """The backend evicts only for room. So take all that is free, and then the victim's."""
        free = list(iter(partial(self.allocate, eviction=False), None))
        victim = self.allocate()
        value = victim and victim.tensor.item()
        for chunk in filter(None, (*free, victim)):
            chunk.ref_count_down()
        return self.outcome(False, value)

    def pin(self, operation: Pin) -> Outcome:
        return self.outcome(self.backend.pin(self.key_of(operation.key)))

    def unpin(self, operation: Unpin) -> Outcome:
        return self.outcome(self.backend.unpin(self.key_of(operation.key)))

    def allocate(self, *, eviction: bool = True) -> Any:
        return self.backend.allocate(_CHUNK, _DTYPE, eviction=eviction, busy_loop=False)

    def key_of(self, name: str) -> Any:
        number = self.numbers.setdefault(name, len(self.numbers))
        return CacheEngineKey("model", 1, 0, number, torch.float16)

    def outcome(self, hit: bool, value: int | None = None) -> Outcome:
        names = list(self.numbers)
        resident = frozenset(names[key.chunk_hash] for key in self.backend.get_keys())
        return Outcome(hit=hit, resident=resident, value=value)


ADAPTERS = [
    Adapter(
        "policy",
        partial(LmcachePolicy, LMCacheEngineConfig.from_defaults(cache_policy=name.upper())),
        traits=Traits(pins=True, values=True),
        profile=name,
        subject=name,
        version=lmcache.__version__,
    )
    for name in ("lru", "fifo", "mru", "lfu")
]
