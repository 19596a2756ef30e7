"""Two faults of vLLM's encoder cache managers, without cachelaw. Run it with 0.15.1 or later.

Inputs are released by the scheduler's own method, which it calls in every step.
"""

# ruff: noqa: E402

import os
import sys

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

from vllm import SamplingParams
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager, EncoderDecoderCacheManager
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request


def new_request(name, *items):
    """Each item is a key, an offset and a length."""
    features = [
        MultiModalFeatureSpec(
            data=None, modality="image", identifier=key, mm_position=PlaceholderRange(*place)
        )
        for key, *place in items
    ]
    until_0_16 = (
        {"eos_token_id": None} if "eos_token_id" in Request.__init__.__annotations__ else {}
    )
    return Request(name, [0] * 20, SamplingParams(), None, mm_features=features, **until_0_16)


def after_a_step(manager, request, computed_tokens):
    scheduler = object.__new__(Scheduler)
    scheduler.encoder_cache_manager, scheduler.ec_connector = manager, None
    scheduler.is_encoder_decoder = isinstance(manager, EncoderDecoderCacheManager)
    scheduler.use_eagle, scheduler.num_prefill_lookahead = False, 0
    request.num_computed_tokens = computed_tokens
    manager.get_freed_mm_hashes()
    scheduler._free_encoder_inputs(request)


def report(is_right, text):
    print("ok   " if is_right else "FAULT", text)


# An encoder-decoder request gives its room back in every step, and once more when it finishes.
manager, request = EncoderDecoderCacheManager(10), new_request("r", ("speech", 0, 4))
assert manager.can_allocate(request, 0, 10, 0)
manager.allocate(request, 0)
for step in (1, 2, 3):
    after_a_step(manager, request, computed_tokens=step)
manager.free(request)
report(manager.num_free_slots == 10, f"{manager.num_free_slots} of 10 are free after one request")
admitted = manager.can_allocate(new_request("s", ("long", 0, 11)), 0, 11, 0)
report(not admitted, f"an item of 11 is admitted to a cache of 10: {admitted}")

# A request shows one image twice. When the decoder is past the first, it still needs the second.
manager, request = EncoderCacheManager(4), new_request("r", ("cat", 0, 4), ("cat", 4, 4))
assert manager.can_allocate(request, 0, 4, 0)
manager.allocate(request, 0)
after_a_step(manager, request, computed_tokens=3)
assert manager.check_and_update_cache(request, 0)
assert manager.check_and_update_cache(request, 1)
after_a_step(manager, request, computed_tokens=6)
manager.can_allocate(new_request("s", ("dog", 0, 4)), 0, 4, 0)
report("cat" in manager.cached, f"a half-read image is still cached: {'cat' in manager.cached}")
