"""The block evictor of vLLM's first engine, in releases 0.4.0 to 0.10.2.

The evictor has no capacity. As its allocator does, the adapter evicts when no block is free.
"""

import importlib
import importlib.util
import inspect
import sys
from functools import partial
from importlib.metadata import version
from typing import Any

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import PACKAGE
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Remove, Traits

_ROOM = "The evictor has no capacity: the adapter asks for a victim when the cache is full."
_DECIDES = {
    "policy.capacity-holds": _ROOM,
    "policy.no-needless-eviction": _ROOM,
    "policy.absent-key-changes-nothing": "The adapter removes only a key that is there.",
    "policy.hit-means-resident": "The adapter takes both from the evictor's `in`.",
}


def load(name: str) -> Any:
    """A module of vLLM, without the package's `__init__`, which needs its compiled kernels."""
    sys.modules.setdefault("vllm", importlib.util.module_from_spec(PACKAGE))
    return importlib.import_module(f"vllm.{name}")


class _Evictor:
    def __init__(self, config: Config) -> None:
        self.capacity, self.evictor = config.capacity, load("core.evictor").LRUEvictor()
        self.ids: dict[str, int] = {}

    def id_of(self, key: str) -> int:
        return self.ids.setdefault(key, len(self.ids))

    def make_room(self) -> None:
        if self.evictor.num_blocks == self.capacity:
            self.evictor.evict()

    def remove(self, operation: Remove) -> Outcome:
        if hit := self.id_of(operation.key) in self.evictor:
            self.evictor.remove(self.id_of(operation.key))
        return self.outcome(hit)

    def outcome(self, hit: bool, value: int | None = None) -> Outcome:
        resident = frozenset(key for key, number in self.ids.items() if number in self.evictor)
        return Outcome(hit=hit, resident=resident, value=value)


class EvictorOfBlocks(_Evictor):
    """It holds block objects by their hash. A block that is used leaves it, and is added again."""

    def access(self, operation: Access) -> Outcome:
        number = self.id_of(operation.key)
        if hit := number in self.evictor:
            block = self.evictor.remove(number)
        else:
            self.make_room()
            block = load("block").PhysicalTokenBlock(
                load("utils").Device.GPU, operation.value, 16, number, operation.tokens
            )
        block.last_accessed = operation.time
        self.evictor.add(block)
        return self.outcome(hit)

    def evict(self, _operation: Evict) -> Outcome:
        block = self.evictor.evict() if self.evictor.num_blocks else None
        return self.outcome(False, block and block.block_number)


class EvictorOfIds(_Evictor):
    """It holds block ids, each with a content hash, which is the key's value here."""

    def access(self, operation: Access) -> Outcome:
        number = self.id_of(operation.key)
        if hit := number in self.evictor:
            self.evictor.update(number, operation.time)
        else:
            self.make_room()
            self.evictor.add(number, operation.value, operation.tokens, operation.time)
        return self.outcome(hit)

    def evict(self, _operation: Evict) -> Outcome:
        return self.outcome(False, self.evictor.evict()[1] if self.evictor.num_blocks else None)


def adapters() -> list[Adapter]:
    """The evictor with its precondition that blocks arrive in order of time, and without it."""
    of_blocks = "block" in inspect.signature(load("core.evictor").LRUEvictor.add).parameters
    kind = EvictorOfBlocks if of_blocks else EvictorOfIds
    adapter = partial(Adapter, "policy", kind, version=version("vllm"), decides=_DECIDES)
    traits = partial(Traits, values=True, by_time=True)
    return [
        adapter(subject="evictor", traits=traits(), profile="front-scan" if of_blocks else None),
        adapter(subject="evictor-in-any-order", traits=traits(by_time_in_any_order=True)),
    ]
