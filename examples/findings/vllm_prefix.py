"""The faults in vLLM's prefix cache, on vLLM's own classes and without cachelaw.

Run it with any release from 0.11.0 on. Each case computes one request, looks up a second, and
prints how many tokens hit against how many should. The last two look for leaks.
"""

# ruff: noqa: E402

import gc
import inspect
import os
import sys
import weakref

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

import torch
import vllm
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

try:
    from vllm.utils.hashing import sha256
except ImportError:
    from vllm.utils import sha256

BLOCK, TEXT, PLACEHOLDER = 16, 7, 0
kv_cache_utils.init_none_hash(sha256)


def call(function, **arguments):
    """Call with those of the arguments that this release has."""
    known = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in known})


def new_manager(events=False):
    shape = {"block_size": BLOCK, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    if hasattr(interface, "KVCacheGroup"):
        full_attention = single_type_kv_cache_manager.FullAttentionManager
        layer = full_attention.layer_config(interface.AttentionSpec(**shape))
        group = interface.KVCacheGroup.from_layers({"layer": layer})
    else:
        group = interface.KVCacheGroupSpec(["layer"], interface.FullAttentionSpec(**shape))
    return call(
        KVCacheManager,
        kv_cache_config=interface.KVCacheConfig(32, [], [group]),
        max_model_len=256,
        hash_block_size=BLOCK,
        scheduler_block_size=BLOCK,
        enable_kv_cache_events=events,
    )


def request(name, tokens, salt=None, lora=None, images=()):
    return call(
        Request,
        request_id=name,
        prompt_token_ids=tokens,
        sampling_params=vllm.SamplingParams(),
        pooling_params=None,
        eos_token_id=None,
        cache_salt=salt,
        lora_request=lora and LoRARequest(*lora),
        mm_features=[
            MultiModalFeatureSpec(None, "image", identifier, PlaceholderRange(offset, length))
            for identifier, offset, length in images
        ],
        block_hasher=kv_cache_utils.get_request_block_hasher(BLOCK, sha256),
    )


def case(title, should_hit, first, second, decoded=()):
    manager = new_manager()
    manager.allocate_slots(first, first.num_tokens)
    for token in decoded:
        first.num_computed_tokens = first.num_tokens
        first.append_output_token_ids(token)
        manager.allocate_slots(first, 1)
    manager.free(first)
    hit = manager.get_computed_blocks(second)[1]
    print(f"{'ok   ' if hit == should_hit else 'WRONG'} {title}: hit {hit}, should be {should_hit}")


print("vLLM", vllm.__version__)
text, blank = [TEXT] * 17, [PLACEHOLDER] * 17
case("control", 16, request("1", text, "s", ("x", 1, "a")), request("2", text, "s", ("x", 1, "a")))
case(
    "other weights under the same name",
    0,
    request("1", text, lora=("x", 1, "a")),
    request("2", text, lora=("x", 2, "b")),
)
case(
    "a salt equal to an adapter's name",
    0,
    request("1", text, lora=("x", 1, "a")),
    request("2", text, salt="x"),
)
case(
    "a salt equal to an image's identifier",
    0,
    request("1", blank, images=[("x", 0, 4)]),
    request("2", blank, salt="x"),
)
case(
    "an adapter named as an image's identifier",
    0,
    request("1", blank, images=[("x", 0, 4)]),
    request("2", blank, lora=("x", 1, "a")),
)
case(
    "the same image at another offset",
    0,
    request("1", blank, images=[("x", 0, 4)]),
    request("2", blank, images=[("x", 1, 4)]),
)
two_images = [TEXT] * 16 + [PLACEHOLDER] * 8 + [TEXT] * 7
case(
    "without the first of two images in a block that decoding completes",
    16,
    request("1", two_images, images=[("x", 16, 4), ("z", 20, 4)]),
    request("2", [*two_images, TEXT, TEXT], images=[("z", 20, 4)]),
    decoded=[TEXT],
)
case(
    "the same two images in a block that decoding completes",
    32,
    request("1", two_images, images=[("x", 16, 4), ("z", 20, 4)]),
    request("2", [*two_images, TEXT, TEXT], images=[("x", 16, 4), ("z", 20, 4)]),
    decoded=[TEXT],
)
case(
    "a decoded block right after an image",
    32,
    request("1", blank[:16], images=[("x", 12, 4)]),
    request("2", blank[:16] + text, images=[("x", 12, 4)]),
    decoded=text[:16],
)
try:
    new_manager(events=True).allocate_slots(request("1", text, lora=("x", 1, "a")), len(text))
    print("ok    an adapter while events are on: admitted")
except AttributeError as error:
    print("WRONG an adapter while events are on:", error)

gc.disable()
lingers = weakref.ref(request("1", text))() is not None
print("WRONG" if lingers else "ok   ", "a dropped request:", "lives on" if lingers else "is freed")

# The scheduler drains this list only for a model that needs new blocks zeroed, which full attention
# does not.
manager = new_manager()
for number in range(1000):
    served = request(str(number), [number] * BLOCK)
    manager.allocate_slots(served, BLOCK)
    manager.free(served)
kept = 0
if not getattr(manager.kv_cache_config, "needs_kv_cache_zeroing", True):
    kept = len(manager.take_new_block_ids())
print("WRONG" if kept else "ok   ", f"1,000 finished requests: {kept} block ids are kept")
