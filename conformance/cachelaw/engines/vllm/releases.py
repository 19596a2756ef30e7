"""Every difference between vLLM's releases that the adapters have to know.

How to call is decided by what the installed code offers, so that a source checkout between two
releases works. What to expect is decided by the version, so that a lost feature is noticed.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import vllm
from packaging.version import InvalidVersion, Version
from vllm.v1 import kv_cache_interface
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

try:
    from vllm.utils.hashing import sha256
except ImportError:  # 0.11.0
    from vllm.utils import sha256

VERSION: str = vllm.__version__


def since(release: str) -> bool:
    """A checkout without tags calls itself "dev" or 0.1.dev, and is taken to be the newest."""
    try:
        installed = Version(Version(VERSION).base_version)
    except InvalidVersion:
        return True
    return installed >= Version(release) or installed < Version("0.2")


CACHES_PROMPT_EMBEDS = since("0.11.1")  # 0.11.0 turns prefix caching off for them.
PREFIX_PROFILE = "vllm-0.35" if since("0.24.0") else "vllm-0.11"


def _if_taken(function: Callable[..., Any], **arguments: Any) -> dict[str, Any]:
    """Those of the arguments that this release has."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in parameters}


_REQUEST_EXTRAS = _if_taken(Request, eos_token_id=None)  # Until 0.16.
_GATE = _if_taken(KVCacheManager.allocate_slots, full_sequence_must_fit=True)
GATES_WHOLE_PROMPTS = bool(_GATE)
kv_cache_utils.init_none_hash(sha256)


def new_manager(num_blocks: int, block_size: int) -> Any:
    """A manager with one full-attention group and `num_blocks` blocks beside its placeholder."""
    shape = {"block_size": block_size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    if hasattr(kv_cache_interface, "KVCacheGroup"):  # From 0.35.
        spec = kv_cache_interface.AttentionSpec(**shape)
        layer = single_type_kv_cache_manager.FullAttentionManager.layer_config(spec)
        group = kv_cache_interface.KVCacheGroup.from_layers({"layer": layer})
    else:
        spec = kv_cache_interface.FullAttentionSpec(**shape)
        group = kv_cache_interface.KVCacheGroupSpec(["layer"], spec)
    config = kv_cache_interface.KVCacheConfig(
        num_blocks=num_blocks + 1, kv_cache_tensors=[], kv_cache_groups=[group]
    )
    # hash_block_size from 0.12, scheduler_block_size from 0.23.
    sizes = _if_taken(KVCacheManager, hash_block_size=block_size, scheduler_block_size=block_size)
    length = num_blocks * block_size
    return KVCacheManager(config, max_model_len=length, enable_caching=True, **sizes)


def new_request(name: str, block_size: int, **prompt: Any) -> Any:
    return Request(
        request_id=name,
        sampling_params=vllm.SamplingParams(),
        pooling_params=None,
        block_hasher=kv_cache_utils.get_request_block_hasher(block_size, sha256),
        **prompt,
        **_REQUEST_EXTRAS,
    )


def lookup(manager: Any, request: Any) -> tuple[Any, int]:
    blocks, hit_tokens, *_ = manager.get_computed_blocks(request)  # Later releases add a value.
    return blocks, hit_tokens


def admission_gate(whole_prompt_must_fit: bool) -> dict[str, Any]:
    """What the scheduler passes to `allocate_slots` for a waiting request, by default."""
    return _GATE if whole_prompt_must_fit else {}


def start_step(manager: Any) -> None:
    if hasattr(manager, "new_step_starts"):  # From 0.17.
        manager.new_step_starts()
