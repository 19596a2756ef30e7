"""vLLM's `MultiModalBudget`, with its own registry, scheduler configuration and processor cache.

Only the model is a stand-in: its processor declares token counts, or lays out a dummy input.
"""

import inspect
import logging
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from vllm.config import SchedulerConfig
from vllm.config.multimodal import MultiModalConfig
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    PlaceholderRange,
)
from vllm.multimodal.registry import MultiModalRegistry

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.reference.budget import declared_tokens, mask
from cachelaw.engines.vllm.releases import VERSION, since
from cachelaw_spec import budget as spec

try:
    from vllm.multimodal.encoder_budget import MultiModalBudget

    _TABLES = ("mm_max_toks_per_item", "mm_max_items_per_prompt", "mm_max_items_per_batch")
except ImportError:  # Until 0.15.
    from vllm.v1.worker.utils import MultiModalBudget

    _TABLES = (
        "max_tokens_by_modality",
        "max_items_per_prompt_by_modality",
        "max_items_per_batch_by_modality",
    )

for _module in (SchedulerConfig.__module__, "vllm.v1.core.encoder_cache_manager"):
    logging.getLogger(_module).setLevel(logging.ERROR)  # They remark on each odd configuration.


class _Processor:
    """A model's processor, which is also its processing info and its builder of dummy inputs."""

    def __init__(self, build: spec.Build, model_config: Any) -> None:
        self.build, self.ctx = build, SimpleNamespace(model_config=model_config)
        self.info = self.dummy_inputs = self
        self.allowed_mm_limits = {m.name: m.limit for m in build.modalities}
        self.supported_mm_limits = dict.fromkeys(self.allowed_mm_limits)

    def get_supported_mm_limits(self) -> Mapping[str, None]:
        return self.supported_mm_limits

    def get_mm_max_tokens_per_item(self, **_arguments: Any) -> dict[str, int] | None:
        return declared_tokens(self.build)

    def get_dummy_mm_inputs(self, mm_counts: Mapping[str, int], **_options: Any) -> dict[str, Any]:
        placeholders = {
            m.name: [*map(_placeholder, m.placeholders)] * mm_counts[m.name]
            for m in self.build.modalities
            if m.placeholders and m.name in mm_counts
        }
        return {"mm_placeholders": placeholders}

    def get_dummy_processor_inputs(self, _length: int, mm_counts: Any, *_options: Any) -> Any:
        """Until 0.12, a profiler makes the dummy input with this and `apply`."""
        options: dict[str, Any] = {"hf_processor_mm_kwargs": {}, "tokenization_kwargs": {}}
        return SimpleNamespace(prompt="", mm_data=mm_counts, **options)

    def apply(self, mm_data: Mapping[str, int], **_options: Any) -> dict[str, Any]:
        return self.get_dummy_mm_inputs(mm_data)


def _placeholder(run: spec.Placeholder) -> Any:
    is_embed = torch.tensor(mask(run)) if run.gaps else None
    return PlaceholderRange(offset=0, length=run.embeds + run.gaps, is_embed=is_embed)


class _Registry(MultiModalRegistry):  # type: ignore[misc]
    """vLLM's registry, in which the stand-in is the only model."""

    def __init__(self, processor: _Processor) -> None:
        super().__init__()
        self.processor = processor

    def create_processor(self, *_arguments: Any, **_options: Any) -> _Processor:
        return self.processor

    _create_processing_info = create_processor

    def get_dummy_mm_inputs(self, _model: Any, mm_counts: Any, **_options: Any) -> dict[str, Any]:
        return self.processor.get_dummy_mm_inputs(mm_counts)


def _if_taken(function: Any, **arguments: Any) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in arguments.items() if name in parameters}


def _scheduler_config(settings: spec.Settings) -> Any:
    config = SchedulerConfig(
        max_model_len=settings.max_model_len,
        max_num_seqs=settings.max_num_seqs,
        max_num_batched_tokens=settings.max_num_batched_tokens,
        enable_chunked_prefill=settings.chunked_prefill,
        disable_chunked_mm_input=not settings.chunked_mm_input,
        **_if_taken(SchedulerConfig, is_encoder_decoder=False),
    )
    # No release has an option for the first, and only 0.35 one for the second.
    if settings.requested_compute_budget is not None:
        config.max_num_encoder_input_tokens = settings.requested_compute_budget
    if settings.requested_cache_size is not None:
        config.encoder_cache_size = settings.requested_cache_size
    return config


def _media_config(build: spec.Build, processor_cache: bool) -> Any:
    limits: dict[str, Any] = {m.name: m.limit for m in build.modalities}
    options: dict[str, Any] = {"mm_processor_cache_gb": int(processor_cache)}
    if any(m.accepts_embeddings for m in build.modalities):
        options["enable_mm_embeds"] = True
        for m in build.modalities:
            if not m.accepts_embeddings:
                limits[m.name] = {"count": m.limit, "allow_embeds": False}
    return MultiModalConfig(limit_per_prompt=limits, **options)


class VllmBudget:
    def __init__(self, config: spec.Config) -> None:
        self.config = config

    def build(self, operation: spec.Build) -> spec.Built:
        media = _media_config(operation, self.config.processor_cache)
        model = SimpleNamespace(
            max_model_len=operation.settings.max_model_len,
            is_multimodal_model=True,
            supports_multimodal_inputs=True,
            multimodal_config=media,
            get_multimodal_config=lambda: media,
        )
        registry = _Registry(_Processor(operation, model))
        parallel = SimpleNamespace(_api_process_count=1, data_parallel_size=1)
        try:
            scheduler = _scheduler_config(operation.settings)
            configs = {"model_config": model, "scheduler_config": scheduler}
            whole = SimpleNamespace(**configs, parallel_config=parallel)
            given = _if_taken(MultiModalBudget, vllm_config=whole, **configs)
            self.budget = MultiModalBudget(**given, mm_registry=registry)
        except ValueError as error:
            return spec.Built(None, str(error))
        return spec.Built(self.describe())

    def describe(self) -> spec.Budget:
        budget = self.budget
        tables = [getattr(budget, table) for table in _TABLES]
        rows = tuple(spec.Allowance(name, *(t[name] for t in tables)) for name in sorted(tables[0]))
        return spec.Budget(
            budget.encoder_compute_budget,
            budget.encoder_cache_size,
            budget.get_encoder_budget(),
            rows,
            budget.get_modality_with_max_tokens() if rows else None,  # With none, it raises.
        )

    def reset_cache(self, _operation: spec.ResetCache) -> spec.Emptied:
        if (cache := self.budget.cache) is not None:
            names = _if_taken(MultiModalFieldElem, modality="image", key="pixels")
            pixels = MultiModalFieldElem(
                **names, data=torch.ones(1), field=MultiModalBatchedField()
            )
            cache.get_and_update_item((MultiModalKwargsItem({"pixels": pixels}), []), "item")
        self.budget.reset_cache()
        return spec.Emptied(item_is_left=cache is not None and cache.is_cached_item("item"))


TRAITS = spec.Traits(
    counts_embeddings=since("0.13.0"),
    takes_embeddings=since("0.16.0"),
    embeddings_by_modality=hasattr(MultiModalConfig, "is_mm_embeds_enabled"),
    resets=hasattr(MultiModalBudget, "reset_cache"),
)


def _try_every_call() -> None:
    """If vLLM wants more of the stand-in than it has, that must fail now, and not as a finding."""
    budget, image = (
        VllmBudget(spec.Config()),
        spec.Modality("image", 1, 1, (spec.Placeholder(1, 1),)),
    )
    for measured in (False, True):
        built = budget.build(spec.Build(spec.Settings(4, 1, 4), (image,), measured))
        if built.budget is None:
            raise ValueError(built.reason)
    if TRAITS.resets:
        budget.reset_cache(spec.ResetCache())


_try_every_call()
ADAPTERS = [
    Adapter(
        "budget",
        VllmBudget,
        traits=TRAITS,
        profile="vllm-0.35" if since("0.18.1") else None,  # Earlier, a tie goes either way.
        version=VERSION,
    )
]
