"""The KV groups of a model, as vLLM describes them to its scheduler."""

from typing import Any

import torch
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import single_type_kv_cache_manager as managers

from cachelaw.engines.vllm import releases
from cachelaw_spec.kv import common_block_size
from cachelaw_spec.scheduler import Config, Layers

BLOCK_BYTES = 4096
"""What a block is said to take. Host tiers are sized in bytes, which they round to this."""
_SPANS = {"sliding": "sliding_window", "chunked-local": "attention_chunk_size"}
_ATTENTION = {
    "full": "FullAttention",
    "sliding": "SlidingWindow",
    "chunked-local": "ChunkedLocalAttention",
}
_BY_MANAGER = hasattr(interface, "KVCacheGroup")  # From 0.35.
_FROM_35, _FROM_36 = releases.since("0.35.0"), releases.since("0.36.0")
WINDOW_OPTIONS = ("retention interval",) * _FROM_35 + ("window hits wait",) * _FROM_36
STATE_OPTIONS = ("mid-chunk checkpoints", "junction checkpoints") * _FROM_35
STATE_OPTIONS += ("aligned chunks",) * _FROM_36


def kv_cache_config(config: Config) -> Any:
    """Block 0 is vLLM's placeholder, and comes on top of the usable ones."""
    groups = [_group(f"layer{n}", each, config) for n, each in enumerate(config.layers)]
    names, blocks = [f"layer{n}" for n in range(len(groups))], config.num_blocks + 1
    settings: dict[str, Any] = {"kv_cache_tensors": []}
    if releases.SPARSE_WINDOWS:
        settings["prefix_cache_retention_interval"] = retention_interval(config)
    if releases.takes(interface.KVCacheConfig, "needs_kv_cache_zeroing"):  # From 0.36.
        settings["needs_kv_cache_zeroing"] = bool(config.state_groups)
    if config.host_blocks and hasattr(interface, "KVCacheStage"):  # From 0.35.
        stage = releases.call(
            interface.KVCacheStage, bytes_per_block=BLOCK_BYTES, layers=frozenset(names)
        )
        settings["pipeline_stages"] = (stage,)
        settings |= releases.if_taken(interface.KVCacheConfig, global_kv_cache_groups=(*groups,))
    if config.host_blocks:
        tensor = releases.call(
            interface.KVCacheTensor,
            size=blocks * BLOCK_BYTES,
            shared_by=names,
            layers=names,
            layer_stride=0,
            block_stride=BLOCK_BYTES,
        )
        settings["kv_cache_tensors"] = [tensor]
    return interface.KVCacheConfig(num_blocks=blocks, kv_cache_groups=groups, **settings)


def page_bytes(config: Config) -> int:
    """What a block of the first layer takes by its own account."""
    return int(_attention(config.block_size, Layers(), config).page_size_bytes)


def retention_interval(config: Config) -> int | None:
    """vLLM takes a positive one only for a model with windows and no state."""
    if not config.sparse_groups:
        return None
    kinds = {layers.kind for layers in config.layers}
    is_periodic = "retention interval" in config.options and kinds - {"full"} == {"sliding"}
    return 2 * common_block_size(config.groups) if is_periodic else 0


def _group(name: str, layers: Layers, config: Config) -> Any:
    size = config.block_size * layers.scale
    layer = _state(size, config) if layers.kind == "state" else _attention(size, layers, config)
    if _BY_MANAGER:
        return interface.KVCacheGroup.from_layers({name: layer})
    return interface.KVCacheGroupSpec([name], layer)


def _attention(size: int, layers: Layers, config: Config) -> Any:
    shape = {"block_size": size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    span = {_SPANS[layers.kind]: layers.span} if layers.span else {}
    if layers.kind == "sliding" and "window hits wait" in config.options:
        span["same_step_hits"] = False
    if _BY_MANAGER:
        manager = getattr(managers, f"{_ATTENTION[layers.kind]}Manager")
        return manager.layer_config(interface.AttentionSpec(**shape), **span)
    return getattr(interface, f"{_ATTENTION[layers.kind]}Spec")(**shape, **span)


def _state(size: int, config: Config) -> Any:
    shape = {"block_size": size, "shapes": ((1,),), "dtypes": (torch.float32,)}
    settings = {"num_speculative_blocks": config.max_drafts}
    if "mid-chunk checkpoints" in config.options:
        settings |= {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": 1}
        if "aligned chunks" in config.options and _can_align_to_two(config):
            settings |= {"prefill_checkpoint_alignment": 2, "prefill_chunk_alignment": 2}
    if _BY_MANAGER:
        spec = interface.MambaSpec(**shape)
        return managers.MambaManager.layer_config(spec, enable_prefix_caching=True, **settings)
    return interface.MambaSpec(**shape, mamba_cache_mode="align", **settings)


def _can_align_to_two(config: Config) -> bool:
    """vLLM refuses other settings, under which such a prefill might never advance."""
    has_room = config.token_budget >= 2 + config.max_requests and config.max_chunk not in (1, 2)
    return has_room and config.block_size % 2 == 0
