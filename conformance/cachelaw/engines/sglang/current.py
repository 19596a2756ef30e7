"""SGLang 1.0.1: `UnifiedRadixCache`, its requests and batches, made as the scheduler makes them."""

import functools
import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.disaggregation import kv_events
from sglang.srt.lora.lora_registry import LoRARef
from sglang.srt.managers import req_types
from sglang.srt.managers.req import Req
from sglang.srt.managers.schedule_batch import ScheduleBatch
from sglang.srt.mem_cache import common, registry
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.allocator.token import TokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.cpp_utils.native_hash import ensure_native_hash
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, ReqToTokenPool
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

from cachelaw.engines.sglang.subjects import MAX_RUNNING, Setup
from cachelaw_spec import prefix

FINISHED = req_types.FINISH_LENGTH(1)

_CORES = {"rust": "RustUnifiedTreeCore", "python": "UnifiedTreeCore"}
_WORDS = req_types.MM_PAD_SHIFT_VALUE  # The token ids from here on stand for media.
_MODEL = SimpleNamespace(vocab_size=_WORDS, token_id_vocab_size=_WORDS, is_encoder_decoder=False)
_SAMPLING = SamplingParams()


def _python_core_can_hash() -> bool:
    """For its events it compiles an extension, once, with a C++ compiler, ninja and OpenSSL."""
    try:
        ensure_native_hash()
    except RuntimeError:
        return False
    return True


def _setups() -> Iterator[Setup]:
    traits = prefix.CONTRACT.profiles["sglang-lru"].traits
    traits = replace(traits, max_token=_WORDS - 1, counts_objects=True)
    for core in _CORES:
        media = replace(traits, events=core == "rust" or _python_core_can_hash())
        for policy in ("lru", "lfu", "fifo", "priority"):
            text = replace(media, media=False)
            yield Setup(f"{core}-{policy}", text, f"sglang-{policy}", core, policy)
        yield Setup(f"{core}-media", media, "sglang-lru", core, causal_media=True)
    # For most models a request's media are part of its namespace, so that no hit is required.
    traits = replace(traits, prompt_visible_at="never", decoded_visible_at="never")
    yield Setup("rust-media-namespaces", traits, None, "rust")


SETUPS = list(_setups())


@functools.lru_cache(maxsize=1)
def _configure(page_size: int) -> None:
    get_context().override_server_args(
        device="cpu", attention_backend="torch_native", page_size=page_size
    ).install()


def new_cache(setup: Setup, config: prefix.Config) -> Any:
    page, size, dtype = config.block_size, config.pool_tokens, torch.float16
    _configure(page)
    rows = ReqToTokenPool(MAX_RUNNING, size + page, "cpu", False)
    memory = MHATokenToKVPool(size, page, dtype, 1, 1, 1, "cpu", False)
    if page == 1:
        allocator = TokenToKVPoolAllocator(size, dtype, "cpu", memory, False)
    else:
        allocator = PagedTokenToKVPoolAllocator(size, page, dtype, "cpu", memory, False)
    parameters = CacheInitParams(
        False,
        rows,
        allocator,
        page,
        eviction_policy=setup.policy,
        tree_core_backend=setup.core,
        enable_kv_cache_events=config.events,
        enable_media_prefix=setup.causal_media,
    )
    cache = registry.default_radix_cache_factory(
        registry.TreeCacheBuildContext(
            server_args=get_context().server_args,
            params=parameters,
            is_hybrid_swa=False,
            is_hybrid_ssm=False,
            enable_hierarchical_cache=False,
            disable_radix_cache=False,
            tp_worker=None,
            model_config=None,
            tp_size=1,
            tp_rank=0,
            tp_group=None,
        )
    )
    # SGLang falls back from Rust to Python with no more than a line in its log.
    if (running := type(cache.tree_core).__name__) != _CORES[setup.core]:
        raise RuntimeError(f"SGLang was asked for its {setup.core} tree core, and runs {running}")
    return cache


def new_request(operation: prefix.Admit, cache: Any) -> Any:
    prompt, lora = operation.prompt, operation.prompt.lora
    items = [_media_item(item) for item in prompt.media]
    padded = req_types.MultimodalProcessorOutput.build_padded_input_ids(prompt.tokens, items)
    request = Req(
        operation.request,
        "",
        array("q", padded or prompt.tokens),
        _SAMPLING,
        lora_id=lora and LoRARef.deterministic_id(lora.name, lora.path),
        cache_salt=prompt.salt,
        priority=operation.priority,
    )
    if lora:
        cache.tree_core.kv_events.lora_names.register(request, lora.name)
    if items:
        request.media_prefix_enabled = causal = cache.supports_media_prefix
        request.extend_image_inputs(req_types.MultimodalInputs(items, causal_media_prefix=causal))
    return request


def _media_item(media: prefix.Media) -> Any:
    span = (media.offset, media.offset + media.length - 1)
    item = req_types.MultimodalDataItem(modality=req_types.Modality.IMAGE, offsets=[span])
    item.set_identity(hashlib.sha256(ascii(media.identifier).encode()).digest())
    return item


def lock(request: Any, cache: Any) -> None:
    request.lock = cache.lock(request.last_node)


def unlock(request: Any, cache: Any) -> None:
    cache.unlock(request.lock)
    request.lock = None


def prefix_length(request: Any) -> int:
    return int(request.prefix_len)


def new_batch(request: Any, cache: Any, end: int) -> Any:
    """A batch that prefills the request up to `end`."""
    request.extend_end = end
    rows, allocator = cache.req_to_token_pool, cache.token_to_kv_pool_allocator
    return ScheduleBatch.init_new(
        [request], rows, allocator, cache, _MODEL, SpeculativeAlgorithm.NONE
    )


def row_of(request: Any) -> tuple[int, int]:
    """A running request's row of slots, and how many it has."""
    return request.kv.req_pool_idx, request.kv.kv_allocated_len


def checkpoint(requests: list[Any], cache: Any) -> None:
    """After a forward pass, for the requests that it prefilled."""
    cache.token_to_kv_pool_allocator.free_group_begin()
    for request in requests:
        common.checkpoint_kv_cache(request, cache)
    cache.token_to_kv_pool_allocator.free_group_end()


def release(request: Any, cache: Any, *, keep: bool) -> None:
    common.release_kv_cache(request, cache, checkpoint=keep)


def take_events(cache: Any) -> tuple[prefix.Event, ...]:
    return tuple(map(_event, cache.take_events()))


def _event(event: Any) -> prefix.Event:
    if isinstance(event, kv_events.AllBlocksCleared):
        return prefix.Event("cleared")
    keys = tuple(event.block_hashes)
    if isinstance(event, kv_events.BlockRemoved):
        return prefix.Event("removed", keys)
    tokens = tuple(token if token < _WORDS else prefix.PLACEHOLDER for token in event.token_ids)
    return prefix.Event("stored", keys, event.parent_block_hash, tokens)


def root_of(cache: Any) -> object | None:
    """The nodes of the Rust core cannot be seen from Python."""
    return cache.tree_core.root_node if type(cache.tree_core).__name__ == _CORES["python"] else None
