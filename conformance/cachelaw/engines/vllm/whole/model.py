"""The exact model in vLLM's model format. Column 0 of a hidden state has its one number."""

from typing import Any, ClassVar

import torch
from vllm.distributed import get_tp_group
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.model_executor.layers.mamba.mamba_utils import get_temporal_copy_spec
from vllm.model_executor.models.interfaces import IsHybrid, SupportsLoRA

from cachelaw.adapters.exact_model import ExactModel, Layer
from cachelaw.engines.vllm.whole import attention
from cachelaw.engines.vllm.whole.files import WIDTH


class ExactText(torch.nn.Module, SupportsLoRA):  # type: ignore[misc]
    packed_modules_mapping: ClassVar[dict[str, Any]] = {}
    embedding_modules: ClassVar[dict[str, Any]] = {}

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        self.config = vllm_config.model_config.hf_config
        self.exact = ExactModel([Layer(*each) for each in self.config.exact_layers])
        self.layers = torch.nn.ModuleList(
            self._layer(vllm_config, index) for index in range(len(self.exact.layers))
        )
        # Through vLLM's LoRA layer, this gives each token the bytes of its adapter's number.
        self.adapter = ReplicatedLinear(
            WIDTH, WIDTH, bias=False, params_dtype=torch.bfloat16, prefix="adapter"
        )
        self._has_adapters = vllm_config.lora_config is not None

    def _layer(self, vllm_config: Any, index: int) -> Any:
        layer, prefix = self.exact.layers[index], f"layers.{index}.attn"
        if layer.kind == "state":
            return attention.StateLayer(vllm_config, prefix, self.exact, index)
        return Attention(
            num_heads=1,
            head_size=self.config.exact_widths[index],
            scale=1.0,
            cache_config=vllm_config.cache_config,
            per_layer_sliding_window=layer.span or None,
            prefix=prefix,
            attn_backend=attention.ExactBackend,
            exact=self.exact,
            index=index,
        )

    def embed_input_ids(self, input_ids: torch.Tensor) -> torch.Tensor:
        return input_ids.float()[:, None].repeat(1, WIDTH)

    def forward(
        self, input_ids: Any, positions: torch.Tensor, inputs_embeds: Any = None, **_: Any
    ) -> torch.Tensor:
        symbols = input_ids if inputs_embeds is None else inputs_embeds[:, 0]
        hidden = self.embed_input_ids(self.exact.embed(symbols, positions, self._adapters(symbols)))
        for layer in self.layers:
            hidden = hidden[:, :1].repeat(1, getattr(layer, "head_size", WIDTH))
            hidden = layer(hidden, hidden, hidden)[:, :WIDTH]
        return _agreed(hidden)

    def _adapters(self, symbols: torch.Tensor) -> Any:
        if not self._has_adapters:
            return 0
        ones = symbols.new_ones((len(symbols), WIDTH), dtype=torch.bfloat16)
        digits = self.adapter(ones)[0].round().int().tolist()  # The dummy weights are tiny.
        return [sum(each << 8 * place for place, each in enumerate(row)) for row in digits]

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return self.exact.logits(hidden_states[:, 0])

    def load_weights(self, _weights: Any) -> set[str]:
        return set()


def _agreed(hidden: torch.Tensor) -> torch.Tensor:
    """Every tensor-parallel rank computes it all. A rank that differs spoils the answer."""
    if get_tp_group().world_size == 1:
        return hidden
    ranks = get_tp_group().all_gather(hidden[None], dim=0)
    return ranks[0] + (ranks != ranks[0]).any(dim=0)


class ExactHybrid(ExactText, IsHybrid):  # type: ignore[misc]
    """With a recurrent layer among its layers."""

    @classmethod
    def get_mamba_state_shape_from_config(cls, vllm_config: Any) -> Any:
        return attention.STATE_SHAPES

    @classmethod
    def get_mamba_state_dtype_from_config(cls, vllm_config: Any) -> Any:
        return attention.STATE_DTYPES

    @classmethod
    def get_mamba_state_copy_func(cls) -> Any:
        return (get_temporal_copy_spec,)
