"""Two faults of SGLang's `RadixCache`, without cachelaw. Run it with release 0.5.7 or 0.5.8."""

# ruff: noqa: E402 - SGLang can be imported only once the stand-ins are there.

import os
import sys
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""  # No GPU is needed.

import torch
import transformers.image_processing_utils  # noqa: F401 - so that it sees torchvision missing

# These have no part in the cache, and a CPU environment lacks them.
for package, modules in {
    "torchvision": ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"),
    "IPython": ("", ".display"),
    "sgl_kernel": ("", ".kvcacheio"),
}.items():
    for module in () if find_spec(package) else modules:
        sys.modules[package + module] = MagicMock(__spec__=MagicMock())

from sglang.srt.managers.schedule_batch import Req, ScheduleBatch
from sglang.srt.mem_cache.allocator import TokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.common import release_kv_cache
from sglang.srt.mem_cache.memory_pool import ReqToTokenPool
from sglang.srt.mem_cache.radix_cache import RadixCache
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import ServerArgs, set_global_server_args_for_scheduler
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

MODEL = SimpleNamespace(vocab_size=2000, is_encoder_decoder=False, is_matryoshka=False)
set_global_server_args_for_scheduler(
    ServerArgs("dummy", device="cpu", attention_backend="torch_native", page_size=1)
)
rows = ReqToTokenPool(4, 2000, "cpu", False)
allocator = TokenToKVPoolAllocator(2000, torch.float16, "cpu", None, False)
cache = RadixCache(CacheInitParams(False, rows, allocator, 1))


def serve(prompt, output=()):
    """Prefill, decode and finish, as the scheduler does. Returns the hit."""
    request = Req("request", "", list(prompt), SamplingParams())
    request.init_next_round_input(cache)
    hit = len(request.prefix_indices)
    cache.inc_lock_ref(request.last_node)
    batch = ScheduleBatch.init_new(
        [request], rows, allocator, cache, MODEL, False, SpeculativeAlgorithm.NONE
    )
    batch.prepare_for_extend()
    cache.cache_unfinished_req(request)
    for token in output:
        request.output_ids.append(token)
        batch.prepare_for_decode()
    release_kv_cache(request, cache)
    return hit


def show(right, text):
    print(f"{'ok   ' if right else 'FAULT'} {text}")


serve(range(1000))
serve(range(2))
cache.evict(998)
[node] = cache.root_node.children.values()
kept = node.value.untyped_storage().nbytes()
show(kept == node.value.nbytes, f"{len(node.value)} cached tokens keep {kept} bytes alive")

serve(range(100, 110), output=range(110, 120))
hit = serve(range(100, 121))
show(hit == 20, f"the next turn hits {hit} tokens of a prompt of 10 and an answer of 10")
