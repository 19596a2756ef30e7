"""The `media` contract on vLLM's three kinds of multimodal processor cache.

Each cache is called where vLLM calls it: a sender while the front end renders a prompt, the LRU
receiver as the engine core takes a request in, and the ring's by every worker at each scheduling.
"""

import copy
import os
import threading
from functools import partial
from types import SimpleNamespace
from typing import Any

from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal import cache as caches

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.media_payloads import UNIT_BYTES, capacity_bytes
from cachelaw.engines.vllm.media_front_end import carried, copied, labels, prepare
from cachelaw.engines.vllm.media_rejections import Rejections
from cachelaw.engines.vllm.media_segments import segment_name
from cachelaw.engines.vllm.releases import VERSION, since
from cachelaw_spec import media as spec
from cachelaw_spec.media import Config, Outcome, Traits

_DEFAULTS = MultiModalConfig()
_MISS: Any = getattr(caches, "MultiModalCacheMissError", ())
_COUNTS = hasattr(caches.BaseMultiModalProcessorCache, "make_stats")
_VALIDATES = hasattr(caches.BaseMultiModalProcessorCache, "validate_input_item")
_SEGMENT_VARIABLE = "VLLM_OBJECT_STORAGE_SHM_BUFFER_NAME"


def _model_config(config: Config, **settings: Any) -> Any:
    """The settings are scaled down to fractions, which the configuration would not accept."""
    multimodal = copy.copy(_DEFAULTS)
    vars(multimodal).update(
        mm_processor_cache_gb=capacity_bytes(config) / 2**30,
        mm_shm_cache_max_object_size_mb=(config.max_item or 2 * config.capacity)
        * (UNIT_BYTES / 2**20),
        **settings,
    )
    return SimpleNamespace(get_multimodal_config=lambda: multimodal)


class _Media:
    """A front end, and an engine that keeps each request as it arrives."""

    def __init__(self, config: Config, sender: Any, *receivers: Any) -> None:
        self.config, self.sender, self.receivers = config, sender, receivers
        self.requests: dict[str, list[Any]] = {}
        self.keys: set[str] = set()
        self.rejections = Rejections(sender)

    def send(self, operation: spec.Send) -> Outcome:
        self.keys.update(operation.items)
        self.rejections.before_prompt()
        features, processed, notes = prepare(self.sender, self.config, operation)
        self.requests[operation.request] = features
        counts = {}
        if _COUNTS:
            counted = self.sender.make_stats(delta=True)
            counts = {"lookups": counted.total, "hits": counted.hits}
        return self.outcome(processed=processed, carried=carried(features), notes=notes, **counts)

    def reject(self, operation: spec.Reject) -> Outcome:
        self.rejections.reject(self.requests.pop(operation.request), late=operation.late)
        return self.outcome()

    def deliver(self, _operation: spec.Deliver) -> Outcome:
        return self.outcome()

    def run(self, operation: spec.Run | spec.Resume) -> Outcome:
        return self.outcome(payloads=(labels(self.requests[operation.request], self.config),))

    def resume(self, operation: spec.Resume) -> Outcome:
        return self.run(operation)

    def finish(self, operation: spec.Finish) -> Outcome:
        del self.requests[operation.request]
        return self.outcome()

    def reset(self, _operation: spec.Reset) -> Outcome:
        for cache in (self.sender, *self.receivers):
            cache.clear_cache()
        return self.outcome()

    def stored(self) -> frozenset[str]:
        return frozenset(filter(self.sender.is_cached_item, self.keys))

    def outcome(self, **seen: Any) -> Outcome:
        return Outcome(stored=self.stored(), **seen)

    def close(self) -> None:
        if hasattr(self.sender, "close"):
            self.sender.close()


def _front_end_only(config: Config) -> _Media:
    return _Media(config, caches.MultiModalProcessorOnlyCache(_model_config(config)))


class MirroredLru(_Media):
    def __init__(self, config: Config) -> None:
        if hasattr(caches, "LruKeyReplicatedSenderCache"):  # From 0.31.
            kinds = caches.LruKeyReplicatedSenderCache, caches.LruKeyReplicatedReceiverCache
        else:
            kinds = caches.MultiModalProcessorSenderCache, caches.MultiModalReceiverCache
        super().__init__(config, *(kind(_model_config(config)) for kind in kinds))

    def deliver(self, operation: spec.Deliver) -> Outcome:
        features = self.requests.pop(operation.request)
        try:
            self.requests[operation.request] = self.receivers[0].get_and_update_features(features)
        except _MISS as error:
            self.rejections.missed(error.mm_hashes)
            return self.outcome(missed=frozenset(error.mm_hashes))
        return self.outcome()

    def stored(self) -> frozenset[str]:
        return frozenset(self.receivers[0]._cache)


class Ring(_Media):
    """As with the multiprocess executor, where each worker gets its own copy of a request."""

    def __init__(self, config: Config) -> None:
        name = os.environ[_SEGMENT_VARIABLE] = segment_name()
        if hasattr(caches, _SEGMENT_VARIABLE):  # 0.11.0 reads it at import.
            setattr(caches, _SEGMENT_VARIABLE, name)
        settings = SimpleNamespace(
            model_config=_model_config(config, mm_shm_cache_buffer_name=name),
            parallel_config=SimpleNamespace(world_size=config.receivers),
        )
        sender, lock = caches.ShmObjectStoreSenderCache(settings), threading.Lock()
        self.ring = sender._shm_cache.ring_buffer
        try:
            receiver = partial(caches.ShmObjectStoreReceiverCache, settings, lock)
            super().__init__(config, sender, *(receiver() for _ in range(config.receivers)))
        finally:
            self.ring.shared_memory.unlink()
        for worker in self.receivers:
            # As on vLLM's CPU platform. Its CUDA build assumes a GPU even where there is none.
            worker._shm_cache.ser_de.mm_decoder.pin_tensors = False

    def run(self, operation: spec.Run | spec.Resume) -> Outcome:
        features = self.requests[operation.request]
        read = [worker.get_and_update_features(copied(features)) for worker in self.receivers]
        if _VALIDATES:  # A handle that the workers can read is one that a client may bring back.
            for feature in features:
                self.sender.validate_input_item(feature.data, feature.identifier)
        return self.outcome(payloads=tuple(labels(each, self.config) for each in read))

    def __del__(self) -> None:
        if hasattr(self, "ring"):
            self.ring.is_writer = False  # Or it would unlink the name, which is the next ring's.


_traits = partial(Traits, notes=True, client_keys=True, counts=_COUNTS)
_adapter = partial(Adapter, "media", version=VERSION)
ADAPTERS = [
    _adapter(
        MirroredLru,
        subject="mirrored-lru",
        traits=_traits(retries=bool(_MISS)),
        profile="replayed-lru" if since("0.12.0") else None,
        decides={"media.retry-succeeds": "it takes a miss to the front end, as vLLM's client does"},
    ),
    _adapter(
        _front_end_only,
        subject="front-end-only",
        traits=_traits(omits=False, reorders=True),
    ),
    # Only the V2 model runner is sent a preempted request again. From 0.23 it is some models'
    # default.
    _adapter(
        Ring,
        subject="ring",
        traits=_traits(receivers=2, reorders=True, resumes=since("0.23.0")),
    ),
]
