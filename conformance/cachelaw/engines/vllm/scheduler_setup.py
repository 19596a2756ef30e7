"""Building vLLM's real scheduler without a model, a download or a GPU."""

import copy
import functools
import inspect
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from vllm import ModelRegistry
from vllm import config as configs
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager, compute_mm_encoder_budget
from vllm.v1.core.kv_cache_utils import get_request_block_hasher
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.structured_output import StructuredOutputManager

from cachelaw.engines.vllm import releases
from cachelaw.engines.vllm.scheduler_groups import kv_cache_config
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


@functools.cache
def takes(function: Callable[..., Any], argument: str) -> bool:
    return argument in inspect.signature(function).parameters


def call(function: Callable[..., Any], **arguments: Any) -> Any:
    """Call with those of the arguments that this release has."""
    return function(**{name: value for name, value in arguments.items() if takes(function, name)})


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
for _chatty in ("config.scheduler", "v1.core.block_pool", "v1.core.encoder_cache_manager"):
    logging.getLogger(f"vllm.{_chatty}").setLevel(logging.ERROR)  # They remark on every history.


def block_hasher(scheduler: Any, block_size: int) -> Any:
    lookahead = getattr(scheduler.vllm_config, "num_hash_lookahead_tokens", 0)  # From 0.35.
    digest = releases.sha256  # type: ignore[attr-defined]
    return get_request_block_hasher(block_size, digest, *[lookahead] * bool(lookahead))


def new_scheduler(config: Config) -> Any:
    whole, is_async = copy.copy(_BASE), config.plans_in_flight > 1
    whole.model_config = copy.copy(_BASE.model_config)
    whole.model_config.max_model_len = config.max_length
    whole.cache_config = copy.copy(_BASE.cache_config)
    whole.cache_config.block_size = config.block_size
    whole.cache_config.num_gpu_blocks = config.num_blocks + 1
    whole.cache_config.enable_prefix_caching = True
    if config.max_drafts:
        # n-gram drafts have no KV. EAGLE's do, so that the scheduler looks ahead as well.
        whole.speculative_config = copy.copy(_DRAFTERS["eagle" if is_async else "ngram"])
        whole.speculative_config.num_speculative_tokens = config.max_drafts
    if config.max_loras:
        whole.lora_config = configs.LoRAConfig(max_loras=config.max_loras)
    cache = config.requested_encoder_cache
    whole.scheduler_config = call(
        configs.SchedulerConfig,
        max_model_len=config.max_length,
        is_encoder_decoder=False,
        max_num_batched_tokens=config.token_budget,
        max_num_seqs=config.max_requests,
        enable_chunked_prefill=True,
        long_prefill_token_threshold=config.max_chunk,
        policy="priority" if config.priorities else "fcfs",
        async_scheduling=is_async,
        async_scheduling_depth=max(2, config.plans_in_flight),
        scheduler_reserve_full_isl=config.whole_prompt_must_fit,
        disable_chunked_mm_input=config.whole_items,
        **({"encoder_cache_size": cache} if cache else {}),
    )
    scheduler = (AsyncScheduler if is_async else Scheduler)(
        vllm_config=whole,
        kv_cache_config=kv_cache_config(config),
        structured_output_manager=StructuredOutputManager(whole),
        **({"block_size": config.block_size} if takes(Scheduler, "block_size") else {}),
    )
    if config.max_item_tokens:
        # A multimodal model's processor would supply this one number, and needs a download.
        items = {"image": config.max_item_tokens}
        budget, size = compute_mm_encoder_budget(whole.scheduler_config, items)
        scheduler.max_num_encoder_input_tokens = budget
        scheduler.encoder_cache_manager = EncoderCacheManager(size)
    return scheduler
