"""The faults in vLLM's sliding windows, lookahead and KV events, without cachelaw.

Run it with any release from 0.23.0 on. Each case drives the real `KVCacheManager` as the scheduler
does, and is left out on a release that lacks its feature.
"""

# ruff: noqa: E402

import inspect
import os
import sys

# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

import torch
import vllm
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

BLOCK = 16
kv_cache_utils.init_none_hash(sha256)


def takes(function, name):
    return name in inspect.signature(function).parameters


def call(function, **arguments):
    """Call with those of the arguments that this release has."""
    return function(**{name: value for name, value in arguments.items() if takes(function, name)})


def group(layer, window):
    shape = {"block_size": BLOCK, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    span = {"sliding_window": window} if window else {}
    if hasattr(interface, "KVCacheGroup"):
        kind = managers.SlidingWindowManager if window else managers.FullAttentionManager
        settings = kind.layer_config(interface.AttentionSpec(**shape), **span)
        return interface.KVCacheGroup.from_layers({layer: settings})
    spec = interface.SlidingWindowSpec if window else interface.FullAttentionSpec
    return interface.KVCacheGroupSpec([layer], spec(**shape, **span))


def new_manager(windows, blocks=64, lookahead=0, retention=None):
    config = call(
        interface.KVCacheConfig,
        num_blocks=blocks + 1,
        kv_cache_tensors=[],
        kv_cache_groups=[group(f"layer{n}", window) for n, window in enumerate(windows)],
        prefix_cache_retention_interval=retention,
    )
    return call(
        KVCacheManager,
        kv_cache_config=config,
        max_model_len=1024,
        hash_block_size=BLOCK,
        scheduler_block_size=BLOCK,
        enable_kv_cache_events=True,
        use_eagle=bool(lookahead),
        num_hash_lookahead_tokens=lookahead,
    )


def admit(manager, name, tokens, lookahead=0, external=0):
    """Returns the request and its hit. A connector has the first `external` tokens."""
    hasher = call(
        kv_cache_utils.get_request_block_hasher,
        block_size=BLOCK,
        hash_block_size=BLOCK,
        caching_hash_fn=sha256,
        num_hash_lookahead_tokens=lookahead,
    )
    request = Request(name, tokens, vllm.SamplingParams(), None, block_hasher=hasher)
    blocks, hit, *_ = manager.get_computed_blocks(request)
    supplied = max(0, external - hit)
    count = len(tokens) - hit - supplied
    assert manager.allocate_slots(
        request, count, hit, blocks, num_external_computed_tokens=supplied
    )
    request.num_computed_tokens = len(tokens)
    return request, hit


def report(wrong, title, seen):
    print("WRONG" if wrong else "ok   ", f"{title}: {seen}")


def stored_events(title, retention):
    """A router cuts an event's tokens into blocks, and files each under the next hash."""
    manager = new_manager([None, 32], retention=retention)
    admit(manager, "1", list(range(5 * BLOCK + 1)))
    event = manager.take_events()[-1]
    hashes, blocks = len(event.block_hashes), len(event.token_ids) // BLOCK
    report(hashes != blocks, title, f"{hashes} hashes with {blocks} blocks of tokens")


def lookahead_of_two():
    """Multi-module MTP with two speculative tokens, on a model whose layers all have a window."""
    title = "a prompt of one block and one token, with a lookahead of 2"
    try:
        _, hit = admit(new_manager([32], lookahead=2), "1", [7] * (BLOCK + 1), lookahead=2)
    except IndexError as error:
        report(True, title, f"the lookup raises IndexError: {error}")
    else:
        report(False, title, f"a hit of {hit}")


def eagle_block_of_another_text():
    """EAGLE computes the KV of a block's last position from the first token of the next block."""
    manager, start = new_manager([None], lookahead=1), [7] * BLOCK
    admit(manager, "other", start + [1] * BLOCK, lookahead=1)
    for name in ("first", "again"):
        _, hit = admit(manager, name, start + [2] * (BLOCK + 1), lookahead=1)
    shared = manager.get_block_ids("again")[0][0] == manager.get_block_ids("other")[0][0]
    seen = (
        f"a hit of {hit}, on the block of a text that goes on {'otherwise' if shared else 'alike'}"
    )
    report(shared, "EAGLE after two texts with one first block", seen)


def connector_takes_another_groups_hit():
    """The first group takes blocks for external tokens before the second holds its hit."""
    manager, start = new_manager([None, 64], blocks=8), [7] * BLOCK
    for name, tokens in (("first", start), ("filler", [8] * 3 * BLOCK)):
        manager.free(admit(manager, name, tokens)[0])
    admit(manager, "again", start + [9] * (BLOCK + 1), external=2 * BLOCK)
    full, window = manager.get_block_ids("again")
    report(set(full) & set(window), "a hit and a connector", f"the tables {full} and {window}")


stored_events("control: a window group that caches every block", None)
if takes(interface.KVCacheConfig, "prefix_cache_retention_interval"):
    stored_events("a window group with the engine's default retention, 0", 0)
if takes(KVCacheManager, "num_hash_lookahead_tokens"):
    lookahead_of_two()
eagle_block_of_another_text()
connector_takes_another_groups_hit()
