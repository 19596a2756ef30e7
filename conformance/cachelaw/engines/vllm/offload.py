"""vLLM's CPU offloading manager, with each of its policies.

An access is a request of one chunk, from start to finish. A pin is a load that has not completed.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm.releases import VERSION, since
from cachelaw_spec.policy import Access, Config, Outcome, Pin, Traits, Unpin


def _find(name: str, *modules: str) -> Any:
    """A name from the first of these modules of `kv_offload` that this release has, or None."""
    for module in (f"vllm.v1.kv_offload.{each}" for each in modules):
        try:
            return getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            if not module.startswith(error.name or "?"):
                raise
    return None


@functools.cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def _call(function: Callable[..., Any], *first: Any, **offered: Any) -> Any:
    """Call with those of the offered arguments that this release takes."""
    taken = _parameters(getattr(function, "__func__", function))
    return function(*first, **{name: offered[name] for name in offered.keys() & taken})


_MANAGER = _find("CPUOffloadingManager", "cpu.manager")  # From 0.19. Before, a class a policy.
_BACKEND = _find("CPUBackend", "backends.cpu")
_OLD_MANAGERS = {
    "lru": _find("LRUOffloadingManager", "lru_manager"),
    "arc": _find("ARCOffloadingManager", "arc_manager"),
}
_CONTEXT = _find("ReqContext", "base", "abstract")
_MAKE_KEY = _find("make_offload_key", "base", "abstract") or (lambda block_hash, _group: block_hash)
_TRIGGER = getattr(_find("StoreTrigger", "base"), "ON_COMPUTE", None)


class VllmOffload:
    def __init__(self, policy: str, config: Config) -> None:
        count = config.capacity
        if _MANAGER:
            sizes = {"block_size": 16, "num_blocks": count, "num_chunks": count}
            self.manager = _call(_MANAGER, cache_policy=policy, **sizes)
        else:
            self.manager = _OLD_MANAGERS[policy](_BACKEND(block_size=16, num_blocks=count))
        self.keys: dict[str, Any] = {}
        self.requests = 0
        self.loads: dict[str, Any] = {}
        self.onlooker = self.new_request()

    def access(self, operation: Access) -> Outcome:
        key = self.keys.setdefault(operation.key, _MAKE_KEY(operation.key.encode(), 0))
        request, hit = self.new_request(), self.holds(operation.key)
        if hasattr(request, "set_offload_key_position"):
            request.set_offload_key_position(key, 16)
        if not since("0.31.0"):  # Since then, the end of a request stands for this.
            self.call("touch", [key], request)
        if hit:
            self.call("prepare_load", [key], request)
            self.call("complete_load", [key], request)
        elif self.call("prepare_store", [key], request) is not None:
            self.call("complete_store", [key], request)
        if hasattr(self.manager, "on_request_finished"):
            self.manager.on_request_finished(request)
        return self.outcome(hit)

    def pin(self, operation: Pin) -> Outcome:
        if hit := self.holds(operation.key):
            request = self.loads[operation.key] = self.new_request()
            self.call("prepare_load", [self.keys[operation.key]], request)
        return self.outcome(hit)

    def unpin(self, operation: Unpin) -> Outcome:
        if hit := self.holds(operation.key):
            self.call("complete_load", [self.keys[operation.key]], self.loads.pop(operation.key))
        return self.outcome(hit)

    def new_request(self) -> Any:
        self.requests += 1
        request = _CONTEXT and _call(_CONTEXT, req_id=str(self.requests))
        if hasattr(self.manager, "on_new_request"):
            self.manager.on_new_request(request)
        return request

    def call(self, method: str, keys: Any, request: Any) -> Any:
        return _call(getattr(self.manager, method), keys, req_context=request, trigger=_TRIGGER)

    def holds(self, name: str) -> bool:
        if name not in self.keys:
            return False
        one_key = "key" in _parameters(type(self.manager).lookup)
        key = self.keys[name]
        answer = self.call("lookup", key if one_key else [key], self.onlooker)
        return bool(answer.name == "HIT" if hasattr(answer, "name") else answer)

    def outcome(self, hit: bool) -> Outcome:
        return Outcome(hit=hit, resident=frozenset(filter(self.holds, self.keys)))


_PROFILES = {
    "lru": "lru-by-release" if since("0.24.0") and not since("0.31.0") else "lru",
    "arc": "vllm-arc",
}
_DECIDES = {
    "policy.absent-key-changes-nothing": "The adapter loads only a key that a lookup has found.",
    "policy.hit-means-resident": "The adapter takes both from the manager's `lookup`.",
}
ADAPTERS = [
    Adapter(
        "policy",
        functools.partial(VllmOffload, policy),
        traits=Traits(pins=True, removes=False, evicts_on_demand=False),
        profile=profile,
        subject=f"offload-{policy}",
        version=VERSION,
        decides=_DECIDES,
    )
    for policy, profile in _PROFILES.items()
    if _MANAGER or _OLD_MANAGERS[policy]
]
