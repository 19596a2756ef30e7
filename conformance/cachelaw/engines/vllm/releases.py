"""Every difference between vLLM's releases that the adapters have to know.

How to call is decided by what the installed code offers, so that a source checkout between two
releases works. What to expect is decided by the version, so that a lost feature is noticed.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
import vllm
from packaging.version import InvalidVersion, Version
from vllm.distributed import kv_events
from vllm.v1 import kv_cache_interface
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

from cachelaw_spec.kv import Layers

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
HYBRID_PROFILE = "vllm-0.35" if since("0.35.0") else None


@functools.cache
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def if_taken(function: Callable[..., Any], /, **arguments: Any) -> dict[str, Any]:
    """Those of the arguments that this release has."""
    return {name: value for name, value in arguments.items() if name in _parameters(function)}


def takes(function: Callable[..., Any], argument: str) -> bool:
    return argument in _parameters(function)


def call(function: Callable[..., Any], /, **arguments: Any) -> Any:
    """Call with those of the arguments that this release has."""
    return function(**if_taken(function, **arguments))


_REQUEST_EXTRAS = if_taken(Request, eos_token_id=None)  # Until 0.16.
_GATE = if_taken(KVCacheManager.allocate_slots, full_sequence_must_fit=True)
GATES_WHOLE_PROMPTS = bool(_GATE)
TAKES_EXTERNAL_TOKENS = bool(
    if_taken(KVCacheManager.allocate_slots, num_external_computed_tokens=0)
)
KEYS_LOOKAHEAD = bool(if_taken(KVCacheManager, num_hash_lookahead_tokens=0))  # From 0.35.
MIXES_WINDOWS = since("0.15.0")  # Before, a hybrid is full attention and one other kind.
COPIES_ON_WRITE = since("0.35.0")  # Earlier releases' Mamba is checked under `scheduler`.
EVENTS_NAME_GROUPS = "group_idx" in kv_events.BlockStored.__struct_fields__
_SPARSE = if_taken(kv_cache_interface.KVCacheConfig, prefix_cache_retention_interval=0)
SPARSE_WINDOWS = bool(_SPARSE)  # The engine's default, where it exists.
kv_cache_utils.init_none_hash(sha256)


def new_manager(
    num_blocks: int,
    block_size: int,
    windows: tuple[int | None, ...] = (None,),
    *,
    layers: tuple[Layers, ...] = (),
    sparse_windows: bool = False,
    lookahead: int = 0,
    events: bool = False,
) -> Any:
    """A manager with `num_blocks` blocks beside its placeholder, and a group for each of the
    `layers`, or else for each window."""
    layers = layers or tuple(Layers("sliding", each) if each else Layers() for each in windows)
    config = kv_cache_interface.KVCacheConfig(
        num_blocks=num_blocks + 1,
        kv_cache_tensors=[],
        kv_cache_groups=[_group(f"layer{n}", block_size, each) for n, each in enumerate(layers)],
        **(_SPARSE if sparse_windows else {}),
    )
    settings = if_taken(
        KVCacheManager,
        hash_block_size=block_size,  # From 0.12.
        scheduler_block_size=block_size * math.lcm(*(each.scale for each in layers)),  # From 0.23.
        use_eagle=bool(lookahead),
        num_hash_lookahead_tokens=lookahead,
    )
    length = num_blocks * block_size
    return KVCacheManager(
        config, max_model_len=length, enable_caching=True, enable_kv_cache_events=events, **settings
    )


def _group(layer: str, unit: int, layers: Layers) -> Any:
    block_size, window = unit * layers.scale, layers.span
    shape = {"block_size": block_size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    span = {"sliding_window": window} if window else {}
    if hasattr(kv_cache_interface, "KVCacheGroup"):  # From 0.35.
        managers, kv = single_type_kv_cache_manager, kv_cache_interface.AttentionSpec(**shape)
        if layers.kind == "state":
            state = kv_cache_interface.MambaSpec(block_size, ((1,),), (torch.float32,))
            settings = managers.MambaManager.layer_config(state, enable_prefix_caching=True)
        elif layers.kind == "chunked-local":
            kind = managers.ChunkedLocalAttentionManager
            settings = kind.layer_config(kv, attention_chunk_size=layers.span)
        else:
            kind = managers.SlidingWindowManager if window else managers.FullAttentionManager
            settings = kind.layer_config(kv, **span)
        return kv_cache_interface.KVCacheGroup.from_layers({layer: settings})
    spec = kv_cache_interface.SlidingWindowSpec if window else kv_cache_interface.FullAttentionSpec
    return kv_cache_interface.KVCacheGroupSpec([layer], spec(**shape, **span))


def new_request(name: str, block_size: int, lookahead: int = 0, **prompt: Any) -> Any:
    keyed = (lookahead,) if KEYS_LOOKAHEAD else ()
    return Request(
        request_id=name,
        sampling_params=vllm.SamplingParams(),
        pooling_params=None,
        block_hasher=kv_cache_utils.get_request_block_hasher(block_size, sha256, *keyed),
        **prompt,
        **_REQUEST_EXTRAS,
    )


def lookup(manager: Any, request: Any) -> tuple[Any, int]:
    blocks, hit_tokens, *boundary = manager.get_computed_blocks(request)
    if boundary:  # Later releases say where a shared prefix ends, for sparse windows to keep.
        request.shared_prefix_boundary = boundary[0]
    return blocks, hit_tokens


def admission_gate(whole_prompt_must_fit: bool) -> dict[str, Any]:
    """What the scheduler passes to `allocate_slots` for a waiting request, by default."""
    return _GATE if whole_prompt_must_fit else {}


def take_copies(manager: Any) -> tuple[list[Any], list[Any]]:
    """The copies on write, and the blocks that they hold until the scheduler frees them."""
    return manager.take_kv_cache_block_copies() if COPIES_ON_WRITE else ([], [])


def start_step(manager: Any) -> None:
    if hasattr(manager, "new_step_starts"):  # From 0.17.
        manager.new_step_starts()
