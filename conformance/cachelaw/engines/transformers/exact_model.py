"""The exact model in the form of a transformers model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from cachelaw.adapters.exact_model import ExactModel, Layer, Row
from cachelaw_spec.kv import exact

HEAD_SIZE = 16
"""Large enough that the pool's unit of 128 bytes divides a block."""


class ExactForCausalLM(PreTrainedModel, GenerationMixin):  # type: ignore[misc]
    _supports_sdpa = True

    def __init__(self, layers: Sequence[Layer]) -> None:
        config = PreTrainedConfig(attn_implementation="sdpa")
        config.vocab_size, config.num_hidden_layers = exact.VOCABULARY, len(layers)
        config.layer_types = [f"{layer.kind}_attention" for layer in layers]
        config.sliding_window = max(layer.span for layer in layers) or None
        super().__init__(config)
        self.placed = torch.nn.Parameter(torch.zeros(1))  # Gives the model a device and a dtype.
        self.exact, self.rehearsal = ExactModel(layers), ExactModel(layers)

    def forward(
        self, input_ids: torch.Tensor, position_ids: torch.Tensor, cache: Any, **batch: Any
    ) -> Any:
        hidden = self.exact.embed(input_ids[0], position_ids[0])
        for layer in range(len(self.exact.layers)):
            if "write_index" in batch:
                hidden = self.attend(layer, hidden, position_ids[0].tolist(), cache, batch)
            else:  # The engine is only finding out the shape of the KV.
                _update(cache, layer, hidden, batch)
        return CausalLMOutput(logits=self.exact.logits(hidden)[None])

    def attend(
        self, layer: int, hidden: torch.Tensor, positions: list[int], cache: Any, batch: Any
    ) -> torch.Tensor:
        """The cache's `update` stores new KV and returns all that is in reach. But here new KV
        depends on the old, so a first call fetches that, with its writes sent to the trash."""
        allocator = cache.layer_to_allocator[layer]
        queries = pairwise(batch["cu_seq_lens_q"].tolist())
        keys = pairwise(batch["cu_seq_lens_k"][allocator.layer_type].tolist())
        rows, new = [], list[int]()
        for (first, last), (begin, end) in zip(queries, keys, strict=True):
            if count := last - first:
                behind = positions[first] + count - (end - begin)
                rows.append(Row(positions[first], count, [0] * behind + [*range(begin, end)]))
                new += range(end - count, end)
        trash = [torch.full_like(x, allocator.write_trash_index) for x in batch["write_index"]]
        copy = _update(cache, layer, torch.zeros_like(hidden), batch | {"write_index": trash})
        self.rehearsal.attend(layer, hidden, copy, rows)
        self.rehearsal.take_reads()
        in_reach = _update(cache, layer, copy[0][new, 0, 0], batch)
        return self.exact.attend(layer, hidden, in_reach, rows, slots=[-1] * len(hidden))


def _update(cache: Any, layer: int, kv: torch.Tensor, batch: Any) -> list[torch.Tensor]:
    """Keys and values, each as [slot, 1, head size]."""
    keys = kv[None, None, :, None].repeat(1, 1, 1, HEAD_SIZE)
    return [half[0].transpose(0, 1) for half in cache.update(keys, keys.clone(), layer, {**batch})]
