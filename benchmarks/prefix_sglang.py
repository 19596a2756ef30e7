"""The trace replay on SGLang's default cache, for prefix_speed.py: BLOCKS, and .npz as input.

SGLang evicts whole nodes, so its hits differ from vLLM's and ours. It also writes a slot for every
token where they write a table of blocks.
"""

# ruff: noqa: E402 - SGLang can be imported only after the stand-in for torchvision is there.

import gc
import io
import json
import sys
import time
from array import array
from collections import deque
from importlib.metadata import version
from unittest.mock import MagicMock

import numpy as np
import torch
import transformers.image_processing_utils  # noqa: F401 - so that it sees torchvision missing

# torchvision has no part in the cache, and its usual build does not load beside CPU torch.
for module in ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"):
    sys.modules[f"torchvision{module}"] = MagicMock(__spec__=MagicMock())

from sglang.srt.managers.req import Req
from sglang.srt.mem_cache import allocation, common, registry
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, ReqToTokenPool
from sglang.srt.mem_cache.static_kv_storage import kv_storage_of
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling.sampling_params import SamplingParams

PAGE, IN_FLIGHT = 16, 16


def new_cache(num_blocks, longest):
    get_context().override_server_args(
        device="cpu", attention_backend="torch_native", page_size=PAGE
    ).install()
    size, dtype = num_blocks * PAGE, torch.float16
    rows = ReqToTokenPool(IN_FLIGHT, longest + PAGE, "cpu", False)
    memory = MHATokenToKVPool(size, PAGE, dtype, 1, 1, 1, "cpu", False)
    allocator = PagedTokenToKVPoolAllocator(size, PAGE, dtype, "cpu", memory, False)
    context = registry.TreeCacheBuildContext(
        server_args=get_context().server_args,
        params=CacheInitParams(False, rows, allocator, PAGE),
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
    return registry.default_radix_cache_factory(context)


def admit(cache, name, tokens, sampling):
    """A prefill, as SGLang's scheduler does it for a batch of one."""
    request = Req(name, "", tokens, sampling)
    request.init_next_round_input(cache)
    request.lock, request.extend_end = cache.lock(request.last_node), len(tokens)
    prefix = cache.prefix_device_indices(request) if request.prefix_len else torch.empty(0).long()
    storage = kv_storage_of(cache.req_to_token_pool, cache.token_to_kv_pool_allocator)
    [row] = storage.acquire([request])
    hit, known, whole = len(prefix), torch.tensor([len(prefix)]), torch.tensor([len(tokens)])
    last = prefix[-1:] if hit else torch.tensor([-1])
    slots = allocation.alloc_paged_token_slots_extend(
        cache, known, known, whole, whole, last, len(tokens) - hit
    )
    cache.req_to_token_pool.write((row, slice(0, hit)), prefix)
    cache.req_to_token_pool.write((row, slice(hit, len(tokens))), slots)
    request.kv.set_row_len(len(tokens))
    common.checkpoint_kv_cache(request, cache)
    return request, hit


def main(num_blocks):
    rows = np.load(io.BytesIO(sys.stdin.buffer.read())).values()
    prompts = [array("q", row.astype("int64").tobytes()) for row in rows]
    torch.set_num_threads(1)
    cache, sampling = new_cache(int(num_blocks), max(map(len, prompts))), SamplingParams()
    if "rust" not in type(cache.tree_core).__module__.lower():
        raise SystemExit("SGLang fell back from its default, the Rust tree core")
    gc.collect()
    gc.freeze()
    held, hit_tokens, started = deque(), 0, time.process_time()
    for number, tokens in enumerate(prompts):
        if len(held) == IN_FLIGHT:
            common.release_kv_cache(held.popleft(), cache, checkpoint=True)
        request, hit = admit(cache, str(number), tokens, sampling)
        held.append(request)
        hit_tokens += hit
    seconds = time.process_time() - started
    print(json.dumps({"version": version("sglang"), "seconds": seconds, "hit_tokens": hit_tokens}))


if __name__ == "__main__":
    main(*sys.argv[1:])
