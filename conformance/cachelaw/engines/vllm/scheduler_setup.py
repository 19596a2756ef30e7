"""Building vLLM's real scheduler without a model, a download or a GPU."""

import copy
import json
import logging
import tempfile
from pathlib import Path
from typing import Any

import torch
from vllm import ModelRegistry
from vllm import config as configs
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager, compute_mm_encoder_budget
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.structured_output import StructuredOutputManager

from cachelaw.engines.vllm import releases, scheduler_grammars, scheduler_groups, scheduler_pacing
from cachelaw.engines.vllm.releases import call, takes
from cachelaw_spec.scheduler import Config
from cachelaw_spec.scheduler.config import MAX_POOL_TOKENS

_MODEL = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "max_position_embeddings": MAX_POOL_TOKENS,
    "vocab_size": 16,
    "torch_dtype": "float32",  # Or older releases look for it on the model hub.
    "architectures": ["CachelawForCausalLM"],
}


class _NeverRun(torch.nn.Module):  # type: ignore[misc]
    """vLLM reads a model's abilities off its class. For its own models, that takes a subprocess."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None: ...
    def forward(self, input_ids: Any, positions: Any) -> None: ...
    def compute_logits(self, hidden_states: Any) -> None: ...
    def embed_input_ids(self, input_ids: Any) -> None: ...

    get_input_embeddings = embed_input_ids


def _configs() -> tuple[Any, Any]:
    """Validating a model is slow, so every scheduler gets a copy of one configuration."""
    for name in ("CachelawForCausalLM", "EagleCachelawForCausalLM"):
        ModelRegistry.register_model(name, _NeverRun)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_MODEL))
        model = configs.ModelConfig(model=folder, skip_tokenizer_init=True, dtype="float32")
        base = configs.VllmConfig(model_config=model, device_config=configs.DeviceConfig("cpu"))
        target = {"target_model_config": model, "target_parallel_config": base.parallel_config}
        drafters = {
            "ngram": configs.SpeculativeConfig(method="ngram", num_speculative_tokens=1),
            "eagle": configs.SpeculativeConfig(
                method="eagle", model=folder, num_speculative_tokens=1, **target
            ),
        }
    return base, drafters


_BASE, _DRAFTERS = _configs()
# They remark on every history.
for _chatty in ("config", "v1.core", "v1.kv_offload", "v1.simple_kv_offload", "distributed"):
    logging.getLogger(f"vllm.{_chatty}").setLevel(logging.CRITICAL)

_SCHEDULER_SETTINGS: dict[str, dict[str, Any]] = {
    "watermark": {"watermark": 0.2},
    "adaptive chunks": {"long_prefill_token_threshold_adaptive": True},
    "cached prompts first": {
        "cache_aware_admission_window": 3,
        "cache_aware_admission_threshold": 0.0,
    },
    "one load at a time": {"max_num_inflight_kv_loads": 1},
    "one new load a step": {"max_async_kv_loads_per_step": 1},
}
OPTIONS = (
    *("pipeline", "eagle", "events", "statistics"),
    *["events for hits"] * releases.since("0.26.0"),
    *["encoder store"] * releases.since("0.35.0"),
    *(
        option
        for option, settings in _SCHEDULER_SETTINGS.items()
        if all(takes(configs.SchedulerConfig, name) for name in settings)
    ),
    *scheduler_pacing.OPTIONS,
    *scheduler_grammars.OPTIONS,
    *scheduler_groups.WINDOW_OPTIONS,
)


def block_hasher(scheduler: Any) -> Any:
    size = getattr(scheduler, "hash_block_size", scheduler.cache_config.block_size)
    lookahead = getattr(scheduler.vllm_config, "num_hash_lookahead_tokens", 0)  # From 0.35.
    digest = releases.sha256  # type: ignore[attr-defined]
    return kv_cache_utils.get_request_block_hasher(size, digest, *[lookahead] * bool(lookahead))


def new_scheduler(config: Config, transfer: dict[str, Any] | None = None) -> Any:
    """`transfer` has the arguments of a `KVTransferConfig`, for a scheduler with a connector."""
    whole, caches = _vllm_config(config, transfer), scheduler_groups.kv_cache_config(config)
    block_size = hash_size = whole.cache_config.block_size
    if hasattr(kv_cache_utils, "resolve_cache_hit_alignment_tokens"):  # From 0.35.
        block_size, hash_size = kv_cache_utils.resolve_kv_cache_block_sizes(caches, whole)
        caches.hash_block_size = hash_size
        caches.cache_hit_alignment_tokens = kv_cache_utils.resolve_cache_hit_alignment_tokens(
            caches, whole, block_size, hash_size
        )
    arguments = releases.if_taken(
        Scheduler,
        vllm_config=whole,
        kv_cache_config=caches,
        structured_output_manager=StructuredOutputManager(whole),
        block_size=block_size,
        hash_block_size=hash_size,
        include_finished_set=scheduler_pacing.INTERVAL in config.options,  # Ranks need it.
        log_stats="statistics" in config.options,
        collect_stats="statistics" in config.options,
    )
    is_async = whole.scheduler_config.async_scheduling
    scheduler = (AsyncScheduler if is_async else Scheduler)(**arguments)
    if config.max_item_tokens:
        # A multimodal model's processor would supply this one number, and needs a download.
        items = {"image": config.max_item_tokens}
        budget, size = compute_mm_encoder_budget(whole.scheduler_config, items)
        scheduler.max_num_encoder_input_tokens = budget
        scheduler.encoder_cache_manager = EncoderCacheManager(size)
        scheduler.encoder_cache_manager.enable_events = "events" in config.options
    return scheduler


def _vllm_config(config: Config, transfer: dict[str, Any] | None) -> Any:
    whole, (stages, is_async) = copy.copy(_BASE), _overlap(config)
    whole.model_config = _changed(_BASE.model_config, max_model_len=config.max_length)
    whole.parallel_config = _changed(_BASE.parallel_config, pipeline_parallel_size=stages)
    whole.cache_config = _cache_config(config)
    whole.scheduler_config = _scheduler_config(config, stages, is_async)
    if config.max_drafts:
        # n-gram drafts have no KV. EAGLE's do, so that the scheduler has a lookahead too.
        drafter = _DRAFTERS["eagle" if is_async or "eagle" in config.options else "ngram"]
        whole.speculative_config = _changed(drafter, num_speculative_tokens=config.max_drafts)
    if config.max_loras:
        whole.lora_config = configs.LoRAConfig(max_loras=config.max_loras)
    if "events" in config.options:
        whole.kv_events_config = configs.KVEventsConfig(True, publisher="null")
    if "statistics" in config.options and _BASE.observability_config:  # 0.11.0 has none.
        whole.observability_config = _changed(
            _BASE.observability_config,
            kv_cache_metrics=True,
            kv_cache_metrics_sample=1.0,
            enable_logging_iteration_details=True,
        )
    if "encoder store" in config.options and config.max_item_tokens:
        whole.ec_transfer_config = configs.ECTransferConfig(
            ec_role="ec_consumer",
            ec_connector="EncoderStore",
            ec_connector_module_path="cachelaw.engines.vllm.connectors.encoder_store",
        )
    if transfer:
        policy = "fail" if config.fails_requests else "recompute"
        whole.kv_transfer_config = configs.KVTransferConfig(
            kv_role="kv_both", engine_id="cachelaw", kv_load_failure_policy=policy, **transfer
        )
    return whole


def _overlap(config: Config) -> tuple[int, bool]:
    """The pipeline stages, and whether scheduling is asynchronous, for so many plans in flight."""
    plans = config.plans_in_flight
    if plans > 2 and not takes(configs.SchedulerConfig, "async_scheduling_depth"):
        return plans, True  # Before 0.35, only a pipeline has more than two.
    if "pipeline" not in config.options or plans == 1:
        return 1, plans > 1
    if plans == 2:
        return (1, True) if config.max_drafts else (2, False)
    return plans - 1, True


def _cache_config(config: Config) -> Any:
    """Hits end inside a block wherever vLLM allows that: with a state, and with no window."""
    kinds = {layers.kind for layers in config.layers}
    partial = kinds == {"full", "state"} and config.state_groups[0].block_size > config.block_size
    return _changed(
        _BASE.cache_config,
        block_size=min(group.block_size for group in config.groups),
        num_gpu_blocks=config.num_blocks + 1,
        enable_prefix_caching=True,
        prefix_cache_retention_interval=scheduler_groups.retention_interval(config),
        prefix_match_unit=config.block_size if partial else None,
        mamba_cache_mode="align" if config.state_groups else "none",
        mamba_block_size=next((group.block_size for group in config.state_groups), None),
        enable_mamba_shared_prefix_checkpoint="junction checkpoints" in config.options,
    )


def _scheduler_config(config: Config, stages: int, is_async: bool) -> Any:
    settings = scheduler_pacing.settings(config, stages)
    if config.requested_encoder_cache:
        settings["encoder_cache_size"] = config.requested_encoder_cache
    for option in config.options:
        settings |= _SCHEDULER_SETTINGS.get(option, {})
    return call(
        configs.SchedulerConfig,
        max_model_len=config.max_length,
        is_encoder_decoder=False,
        max_num_batched_tokens=config.token_budget,
        max_num_seqs=config.max_requests,
        enable_chunked_prefill=True,
        long_prefill_token_threshold=config.max_chunk,
        policy="priority" if config.priorities else "fcfs",
        async_scheduling=is_async,
        async_scheduling_depth=max(2, config.plans_in_flight - stages + 1),
        scheduler_reserve_full_isl=config.whole_prompt_must_fit,
        disable_chunked_mm_input=config.whole_items,
        disable_hybrid_kv_cache_manager=len(config.layers) == 1,
        **settings,
    )


def _changed(original: Any, **changes: Any) -> Any:
    """A copy with those of the changes that this release has a field for."""
    changed = copy.copy(original)
    vars(changed).update({name: each for name, each in changes.items() if hasattr(original, name)})
    return changed
