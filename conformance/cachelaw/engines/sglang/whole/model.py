"""The exact model in SGLang's model format. SGLang finds it by `EntryClass`."""

from collections.abc import Iterable
from typing import Any

import torch
from sglang.srt.layers.attention.torch_native_backend import IdSpaceKind
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.model_executor import forward_context

from cachelaw.adapters.exact_model import ExactModel, Layer, Row, StateRow
from cachelaw_spec.kv import exact

_WIDTH = 8


def describe(layers: tuple[Layer, ...], state_interval: int) -> dict[str, Any]:
    """The model's config.json. SGLang sizes its pools by it."""
    config: dict[str, Any] = {
        "model_type": "llama",
        "architectures": [ExactForCausalLM.__name__],
        "exact_layers": [[layer.kind, layer.span] for layer in layers],
        "num_hidden_layers": sum(layer.kind != "state" for layer in layers),
        "vocab_size": exact.VOCABULARY,
        "hidden_size": _WIDTH,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 4096,
        "torch_dtype": "float32",
    }
    if window := max(layer.span for layer in layers):
        kinds = [f"{layer.kind}_attention" for layer in layers]
        config |= {"sliding_window": window, "layer_types": kinds}
    if Layer("state") in layers:
        config |= {"model_type": "falcon_h1", "architectures": [FalconH1ForCausalLM.__name__]}
        config |= {"mamba_n_heads": 1, "mamba_d_head": _WIDTH, "mamba_d_ssm": _WIDTH}
        config |= {"mamba_d_state": 2, "mamba_d_conv": 2, "mamba_chunk_size": state_interval}
    return config


class ExactForCausalLM(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, config: Any, quant_config: None = None, prefix: str = "") -> None:
        super().__init__()
        self.config = config
        self.exact = ExactModel([Layer(*each) for each in config.exact_layers])
        # Never called. SGLang reads their windows, which leave out the query's own position.
        self.attention = torch.nn.ModuleList(
            RadixAttention(1, _WIDTH, 1.0, 1, number, sliding_window_size=layer.span - 1)
            for number, layer in enumerate(self.exact.layers)
            if layer.kind != "state"
        )

    def load_weights(self, weights: Iterable[tuple[str, torch.Tensor]]) -> None:
        self.exact.weights = int(dict(weights)["version"])

    def get_attention_sliding_window_size(self) -> int | None:
        window = max(layer.span for layer in self.exact.layers)
        return window - 1 if window else None

    def forward(
        self, input_ids: torch.Tensor, positions: torch.Tensor, forward_batch: Any, **_: Any
    ) -> Any:
        batch, ends = forward_batch, forward_batch.seq_lens.tolist()
        is_decode = batch.forward_mode.is_decode()
        counts = [1] * len(ends) if is_decode else batch.extend_seq_lens.tolist()
        tables = forward_context.get_req_to_token_pool().req_to_token[batch.req_pool_indices]
        rows = [
            Row(end - count, count, table[:end])
            for end, count, table in zip(ends, counts, tables, strict=True)
        ]
        hidden = self.exact.embed(input_ids, positions)
        for number, layer in enumerate(self.exact.layers):
            run = self._recur if layer.kind == "state" else self._attend
            hidden = run(number, hidden, rows, batch)
        last = torch.tensor(counts).cumsum(0) - 1
        return LogitsProcessorOutput(next_token_logits=self.exact.logits(hidden[last]))

    def _attend(self, layer: int, hidden: torch.Tensor, rows: list[Row], batch: Any) -> Any:
        memory, slots = forward_context.get_kv_layers().read(layer), batch.out_cache_loc
        if self.exact.layers[layer].kind == "sliding":
            backend = forward_context.get_attn_backend()
            slots = backend.swa_out_cache_loc
            rows = [Row(x.start, x.count, _in_window_pool(backend, x.table)) for x in rows]
        cache = [memory.key()[:, None], memory.value()[:, None]]
        return self.exact.attend(layer, hidden, cache, rows, slots)

    def _recur(self, layer: int, hidden: torch.Tensor, rows: list[Row], batch: Any) -> Any:
        """As with most of SGLang's kernels, a new request's state must have been cleared."""
        backend = forward_context.get_attn_backend().linear_attn_backend
        plan, memory = backend.forward_metadata, backend.state_pool.mamba_cache
        snapshots: list[dict[int, int]] = [{} for _ in rows]
        if batch.mamba_track_mask is not None:
            is_decode = batch.forward_mode.is_decode()
            for index in batch.mamba_track_mask.nonzero().flatten().tolist():
                after = 1 if is_decode else int(batch.mamba_track_aligned_lens()[index])
                snapshots[index][after] = int(plan.mamba_track_indices[index])
        steps = [
            StateRow(row.start, row.count, slot, slot, kept)
            for row, slot, kept in zip(
                rows, plan.mamba_cache_indices.tolist(), snapshots, strict=True
            )
        ]
        return self.exact.recur(layer, hidden, [memory.temporal[0], memory.conv[0][0]], steps)


class FalconH1ForCausalLM(ExactForCausalLM):
    """SGLang gives a model a cache of states only if it knows the architecture's name."""


def _in_window_pool(backend: Any, slots: Any) -> Any:
    return backend.runner_ids.ids_in(IdSpaceKind.SLIDING_WINDOW, slots.long())


EntryClass = [ExactForCausalLM, FalconH1ForCausalLM]
