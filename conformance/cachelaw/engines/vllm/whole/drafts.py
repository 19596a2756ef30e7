"""A drafter for vLLM's GPU runner. It knows the answers, and gets one guess in three wrong."""

from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.ngram.config import NgramGPUSpeculatorConfig
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from cachelaw_spec.kv import Prompt, exact


class Drafter(BaseSpeculator):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: Any, req_states: Any) -> None:
        self._config, self._device, self._states = vllm_config, device, req_states

    def init_cudagraph_manager(self, cudagraph_mode: Any) -> None:
        """The exact model runs eagerly."""

    def capture(self) -> None:
        """Likewise."""

    def propose(self, input_batch: Any, *_: Any, dummy_run: bool = False, **__: Any) -> Any:
        count = self._config.speculative_config.num_speculative_tokens
        rows = input_batch.idx_mapping.tolist()
        guesses = [[0] * count if dummy_run else self._guess(row, count) for row in rows]
        return torch.tensor(guesses, device=self._device)

    def _guess(self, row: int, count: int) -> list[int]:
        layer, *_ = self._config.compilation_config.static_forward_context.values()
        model, length = layer.impl.exact, int(self._states.total_len.gpu[row])
        text = Prompt(tuple(self._states.all_token_ids.gpu[row, :length].tolist()))
        right = exact.answer(model.layers, text, count, model.weights)
        return [token ^ ((token + length) % 3 == 0) for token in right]


class DrafterConfig(NgramGPUSpeculatorConfig):  # type: ignore[misc]
    """To the scheduler, its drafts are like n-grams: they have no KV of their own."""

    speculator_class = f"{__name__}.Drafter"
