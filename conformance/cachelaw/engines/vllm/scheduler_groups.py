"""The KV groups of a model, as vLLM describes them to its scheduler."""

from typing import Any

import torch
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import single_type_kv_cache_manager as managers

from cachelaw.engines.vllm import releases
from cachelaw_spec.scheduler import Config, Layers


def kv_cache_config(config: Config) -> Any:
    """Block 0 is vLLM's placeholder, and comes on top of the usable ones."""
    groups = [_group(f"layer{n}", each, config) for n, each in enumerate(config.layers)]
    sparse = config.sparse_groups and releases.SPARSE_WINDOWS
    return interface.KVCacheConfig(
        num_blocks=config.num_blocks + 1,
        kv_cache_tensors=[],
        kv_cache_groups=groups,
        **({"prefix_cache_retention_interval": 0} if sparse else {}),
    )


def _group(name: str, layers: Layers, config: Config) -> Any:
    shape = {"block_size": config.block_size, "num_kv_heads": 1, "head_size": 1}
    span = {"sliding_window": layers.span} if layers.span else {}
    if hasattr(interface, "KVCacheGroup"):  # From 0.35.
        kind = managers.SlidingWindowManager if span else managers.FullAttentionManager
        layer = kind.layer_config(interface.AttentionSpec(**shape, dtype=torch.float32), **span)
        return interface.KVCacheGroup.from_layers({name: layer})
    spec = interface.SlidingWindowSpec if span else interface.FullAttentionSpec
    return interface.KVCacheGroupSpec([name], spec(**shape, dtype=torch.float32, **span))
