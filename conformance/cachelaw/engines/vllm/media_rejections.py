"""How a vLLM sender hears that a request was rejected, or that a receiver missed.

From 0.35 both go through a queue in the renderer, which is drained before the next prompt. A
rejection is then a real call of `InputProcessor.process_inputs`, so vLLM decides what it undoes.
Earlier releases have no such queue: they undo no rejection, and pass a miss to the sender at once.
"""

import importlib
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

from vllm.sampling_params import SamplingParams

_RENDERER: Any = None
with suppress(ModuleNotFoundError):
    _RENDERER = importlib.import_module("vllm.renderers.base").BaseRenderer
_MAX_MODEL_LEN = 8


class _Direct:
    def __init__(self, sender: Any) -> None:
        self.sender = sender

    def before_prompt(self) -> None:
        """Nothing waits."""

    def reject(self, features: list[Any], *, late: bool) -> None:
        """The sender is not told."""

    def missed(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.sender.invalidate(key)


class _Queued:
    """vLLM's renderer and input processor, with only the fields that these calls read."""

    def __init__(self, sender: Any) -> None:
        self.renderer = object.__new__(_CONCRETE_RENDERER)
        vars(self.renderer).update(
            _mm_processor_cache=sender,
            _pending_mm_cache_invalidations=set(),
            _mm_cache_invalidation_lock=threading.Lock(),
            validate_token_ids=lambda _ids: None,
        )
        self.processor = object.__new__(InputProcessor)
        vars(self.processor).update(
            renderer=self.renderer,
            vllm_config=_SETTINGS,
            model_config=SimpleNamespace(max_model_len=_MAX_MODEL_LEN, runner_type="generate"),
            scheduler_config=SimpleNamespace(enable_chunked_prefill=True),
            supports_mm_inputs=True,
            skip_prompt_length_check=False,
            mm_encoder_cache_size=_MAX_MODEL_LEN,
            _validate_params=lambda _params, _tasks: False,
            apply_watermarking=lambda _params, _watermarking: None,
        )

    def before_prompt(self) -> None:
        self.renderer._drain_mm_cache_invalidations()

    def reject(self, features: list[Any], *, late: bool) -> None:
        """A prompt that is too long, or one that leaves no room for its `min_tokens`."""
        hashes, places = defaultdict(list), defaultdict(list)
        for feature in features:
            hashes[feature.modality].append(feature.identifier)
            places[feature.modality].append(feature.mm_position)
        prompt = {
            "type": "multimodal",
            "prompt_token_ids": [0] * (_MAX_MODEL_LEN + (-1 if late else 1)),
            "mm_hashes": hashes,
            "mm_placeholders": places,
        }
        params = SamplingParams(max_tokens=None, min_tokens=2)
        try:
            self.processor.process_inputs("rejected", prompt, params, ("generate",))
        except VLLMValidationError as error:
            if ("min_tokens" in str(error)) == late:
                return
        raise RuntimeError("InputProcessor.process_inputs did not reject the request as meant")

    def missed(self, keys: Iterable[str]) -> None:
        self.renderer.queue_mm_cache_invalidations(list(keys))


Rejections: type[_Direct | _Queued] = _Direct
if hasattr(_RENDERER, "queue_mm_cache_invalidations"):
    from vllm.exceptions import VLLMValidationError
    from vllm.v1.engine.input_processor import InputProcessor

    _CONCRETE_RENDERER: Any = type("Renderer", (_RENDERER,), {"render_messages": None})
    _SETTINGS = Mock(**{"aux_output_config.object_key_prefix": None})
    Rejections = _Queued
    for _late in (False, True):  # So that a changed call is an error here, and never a finding.
        _Queued(None).reject([], late=_late)
