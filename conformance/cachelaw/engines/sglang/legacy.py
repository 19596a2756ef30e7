"""SGLang 0.5.7 and 0.5.8: `RadixCache`, behind the same functions as in `current`.

Only their default page size of 1 runs on a CPU, since their paged allocator is a GPU kernel.
"""

from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.managers.schedule_batch import FINISH_LENGTH, Req, ScheduleBatch
from sglang.srt.mem_cache import common
from sglang.srt.mem_cache.allocator import TokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.memory_pool import ReqToTokenPool
from sglang.srt.mem_cache.radix_cache import RadixCache
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import ServerArgs, set_global_server_args_for_scheduler
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

from cachelaw.engines.sglang.subjects import MAX_RUNNING, Setup
from cachelaw_spec import prefix

FINISHED = FINISH_LENGTH(1)

_MODEL = SimpleNamespace(vocab_size=2**31, is_encoder_decoder=False, is_matryoshka=False)
_SAMPLING = SamplingParams()
_TRAITS = prefix.Traits(
    counts_objects=True,
    block_sizes=(1,),
    decoded_visible_at="release",
    merges_duplicates=True,
    refusal_evicts=True,
    caller_guards_reset=True,
)
SETUPS = [Setup("python-lru", _TRAITS, None, "python")]

set_global_server_args_for_scheduler(
    ServerArgs("dummy", device="cpu", attention_backend="torch_native", page_size=1)
)


def new_cache(setup: Setup, config: prefix.Config) -> Any:
    if config.block_size != 1:
        raise ValueError("on a CPU, this release of SGLang runs only with a block size of 1")
    rows = ReqToTokenPool(MAX_RUNNING, config.pool_tokens + 1, "cpu", False)
    allocator = TokenToKVPoolAllocator(config.pool_tokens, torch.float16, "cpu", None, False)
    return RadixCache(CacheInitParams(False, rows, allocator, 1, eviction_policy=setup.policy))


def new_request(operation: prefix.Admit, _cache: Any) -> Any:
    return Req(operation.request, "", list(operation.prompt.tokens), _SAMPLING)


def lock(request: Any, cache: Any) -> None:
    cache.inc_lock_ref(request.last_node)


def unlock(request: Any, cache: Any) -> None:
    cache.dec_lock_ref(request.last_node)


def prefix_length(request: Any) -> int:
    return len(request.prefix_indices)


def new_batch(request: Any, cache: Any, end: int) -> Any:
    rows, allocator = cache.req_to_token_pool, cache.token_to_kv_pool_allocator
    if request.kv_allocated_len:
        rows.free(request.req_pool_idx)  # Each chunk of a prefill is given a new row.
    request.fill_ids = request.fill_ids[:end]
    request.set_extend_input_len(end - prefix_length(request))
    return ScheduleBatch.init_new(
        [request], rows, allocator, cache, _MODEL, False, SpeculativeAlgorithm.NONE
    )


def row_of(request: Any) -> tuple[int, int]:
    return request.req_pool_idx, request.kv_allocated_len


def checkpoint(requests: list[Any], cache: Any) -> None:
    for request in requests:
        cache.cache_unfinished_req(request, chunked=len(request.fill_ids) < request.seqlen)


def release(request: Any, cache: Any, *, keep: bool) -> None:
    common.release_kv_cache(request, cache, is_insert=keep)


def root_of(cache: Any) -> Any:
    return cache.root_node
