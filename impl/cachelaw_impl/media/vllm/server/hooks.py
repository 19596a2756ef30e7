"""Putting our caches where vLLM makes its own. `vllm_plugin.HOOKS` lists these places."""

import functools
from typing import Any

from vllm.renderers import base as renderers
from vllm.v1.engine import core
from vllm.v1.engine.output_processor import OutputProcessor
from vllm.v1.worker import worker_base

from cachelaw_impl.media.vllm.items import is_reference
from cachelaw_impl.media.vllm.receiver import SharedReceiverCache
from cachelaw_impl.media.vllm.server import flags
from cachelaw_impl.media.vllm.server.front_end import FrontEndCache
from cachelaw_impl.media.vllm.server.relay import RelayCache


def install_hooks(directory: str) -> None:
    def for_front_end(vllm_config: Any) -> Any:
        if not flags.wants_cache(vllm_config):
            return None
        flags.require_one_host(vllm_config)
        cache = flags.open_cache(directory, vllm_config, evictor=True)
        return FrontEndCache(cache, scope=flags.scope(vllm_config))

    def for_core(vllm_config: Any) -> Any:
        if not flags.wants_cache(vllm_config):
            return None
        cache = flags.open_cache(directory, vllm_config, evictor=False)
        return RelayCache(cache) if flags.workers_read(vllm_config) else SharedReceiverCache(cache)

    def for_worker(vllm_config: Any, shared_worker_lock: Any) -> Any:
        if not (flags.wants_cache(vllm_config) and flags.workers_read(vllm_config)):
            return None
        cache = flags.open_cache(directory, vllm_config, evictor=False)
        return SharedReceiverCache(cache, in_worker=True)

    renderers.processor_cache_from_config = for_front_end
    core.engine_receiver_cache_from_config = for_core
    worker_base.worker_receiver_cache_from_config = for_worker
    _lease_while_processing()
    _hold_while_unfinished()


def _lease_while_processing() -> None:
    process = renderers.BaseRenderer._process_multimodal

    @functools.wraps(process)
    def leased(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(cache := self.mm_processor_cache, FrontEndCache):
            return process(self, *args, **kwargs)
        with cache.preparing():
            return process(self, *args, **kwargs)

    renderers.BaseRenderer._process_multimodal = leased


def _hold_while_unfinished() -> None:
    """A caller may drop its input as soon as it is sent, as `LLM.generate` does."""
    add_request = OutputProcessor.add_request

    @functools.wraps(add_request)
    def holding(self: Any, request: Any, *args: Any, **kwargs: Any) -> None:
        add_request(self, request, *args, **kwargs)
        items = [each.data for each in request.mm_features or () if is_reference(each.data)]
        if items and (state := self.request_states.get(request.request_id)):
            vars(state).setdefault("cachelaw_items", []).extend(items)

    OutputProcessor.add_request = holding
