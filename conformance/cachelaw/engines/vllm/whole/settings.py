"""A subject and a history's `Config`, as vLLM's configuration."""

import mmap
from dataclasses import dataclass
from typing import Any, Literal

from vllm import EngineArgs
from vllm.config import KVTransferConfig

from cachelaw.engines.vllm.whole import files, plugins
from cachelaw.engines.vllm.whole.start import MODEL, ON_CPU
from cachelaw_spec.engine import Config
from cachelaw_spec.kv.exact import Layer

_SLOT_BYTES = 2 * files.WIDTH * 4
AUTO_LENGTH = "auto length"
"""`--max-model-len auto`: vLLM finds the longest request that its pool can serve."""
ONE_GROUP = "one group"
"""`--disable-hybrid-kv-cache-manager`: a window's layer gets the blocks of full attention."""
WIDE_WINDOW = "wide window"
"""A window's layer has twice the KV of the others, so vLLM gives them blocks twice as long."""
PACKED = "packed"
"""A block's layers lie side by side in memory, so those of any width can have the same blocks.
The window and the first layer are then wide, and that one shares its table with a narrow one."""
ABORT_BY_NAME = "abort by name"
"""An abort gives the client's id for the request, as `/abort_requests` does, and not vLLM's own."""


@dataclass(frozen=True, kw_only=True)
class Variant:
    """What one subject's engines have in common."""

    layers: tuple[Layer, ...] = (Layer(), Layer())
    overlaps: bool | None = None
    """Async scheduling. None leaves it to each history."""
    priorities: bool = False
    drafts: bool = False
    images: bool = False
    lora: bool = False
    prefix_caching: bool = True
    partial_hits: bool = False
    connector: Literal["OffloadingConnector", "SimpleCPUOffloadConnector"] | None = None
    options: tuple[str, ...] = ()


def vllm_config(variant: Variant, config: Config) -> Any:
    whole = EngineArgs(**_arguments(variant, config)).create_engine_config()
    if PACKED in config.options:  # As VLLM_KV_CACHE_LAYOUT does, which a process reads only once.
        whole.cache_config.kv_cache_layout = "BLHNC"
    return whole


def _arguments(variant: Variant, config: Config) -> dict[str, Any]:
    overlaps = config.overlaps if variant.overlaps is None else variant.overlaps
    item_tokens = max(1, config.max_item_tokens) if variant.images else 0
    is_packed = PACKED in config.options
    is_wide = is_packed or (WIDE_WINDOW in config.options and config.block_size % 2 == 0)
    halves = is_wide and not is_packed and ONE_GROUP not in config.options
    block_size = config.block_size // 2 if halves else config.block_size
    wide = [n for n, layer in enumerate(variant.layers) if is_wide and layer.span]
    wide += [0] * is_packed
    arguments: dict[str, Any] = {
        "model": str(MODEL),
        "hf_overrides": files.model_settings(variant.layers, item_tokens, wide),
        "load_format": "dummy",
        "dtype": "float32",  # Left to choose, vLLM takes bfloat16.
        "enforce_eager": True,
        "kernel_config": {"enable_jit_warmup": False},
        "enable_prefix_caching": variant.prefix_caching,
        "enable_chunked_prefill": True,
        "kv_cache_memory_bytes": 2**22,
        "block_size": block_size,
        "num_gpu_blocks_override": _blocks(variant, config, overlaps, block_size),
        "max_model_len": -1 if AUTO_LENGTH in config.options else config.max_length,
        "max_num_batched_tokens": config.token_budget,
        "max_num_seqs": config.max_requests,
        "long_prefill_token_threshold": config.max_chunk,
        "scheduling_policy": "priority" if config.priorities else "fcfs",
        "scheduler_reserve_full_isl": config.whole_prompt_must_fit,
        "disable_chunked_mm_input": config.whole_items,
        "async_scheduling": overlaps,
    }
    if ONE_GROUP in config.options:
        arguments["disable_hybrid_kv_cache_manager"] = True
    if variant.partial_hits:
        arguments["prefix_match_unit"] = max(1, config.block_size // 2)
    if config.max_drafts:
        drafts = {"method": plugins.DRAFTER, "num_speculative_tokens": config.max_drafts}
        arguments["speculative_config"] = drafts
    if variant.lora:
        arguments |= {"enable_lora": True, "max_loras": 2, "max_cpu_loras": 3}
        arguments |= {"max_lora_rank": files.LORA_RANK, "lora_dtype": "bfloat16"}
    if variant.connector:
        arguments["kv_transfer_config"] = _transfers(variant, config)
    return arguments


def _blocks(variant: Variant, config: Config, overlaps: bool, window_block: int) -> int:
    """About the fewest with which vLLM starts: the longest request's, and its placeholder."""
    in_flight = config.token_budget * (1 + overlaps)
    full = sum(layer.kind == "full" for layer in variant.layers)
    if full == len(variant.layers) or ONE_GROUP in config.options:
        return config.num_blocks + 1  # One group.
    needed = full * config.num_blocks + 1
    for layer in variant.layers:
        if layer.kind == "sliding":
            tokens = min(layer.span - 1 + in_flight, config.max_length)
            needed += -(-tokens // window_block) + 1
        elif layer.kind == "state":
            needed += 2
    return needed


def _transfers(variant: Variant, config: Config) -> Any:
    blocks = max(2, config.host_blocks)
    block_bytes = len(variant.layers) * config.block_size * _SLOT_BYTES
    extra: dict[str, Any]
    if variant.connector == "SimpleCPUOffloadConnector":
        extra = {"cpu_bytes_to_use": blocks * block_bytes, "num_cpu_blocks": blocks}
    else:
        pages = -(-block_bytes // mmap.PAGESIZE)
        extra = {"cpu_bytes_to_use": blocks * pages * mmap.PAGESIZE, "offload_prompt_only": False}
        if ON_CPU:
            extra |= {"spec_name": "AnyDeviceSpec", "spec_module_path": f"{__package__}.copies"}
    return KVTransferConfig(
        kv_connector=variant.connector, kv_role="kv_both", kv_connector_extra_config=extra
    )
