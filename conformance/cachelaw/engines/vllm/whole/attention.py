"""The exact model's layers as vLLM's: an attention backend, and a Mamba layer.

Each takes from vLLM what a kernel takes: block tables, sequence lengths and the slot mapping.
"""

from itertools import pairwise
from typing import Any, ClassVar

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention import backend
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum
from vllm.v1.attention.backends.utils import mamba_get_block_table_tensor
from vllm.v1.kv_cache_interface import KVCacheLayout

from cachelaw.adapters.exact_model import ExactModel, Row, StateRow

STATE_SHAPES, STATE_DTYPES = ((4,),), (torch.float32,)


def rows_of(batch: Any) -> list[Row]:
    counts = [end - begin for begin, end in pairwise(batch.query_start_loc.tolist())]
    parts = zip(counts, batch.seq_lens.tolist(), batch.block_table_tensor.tolist(), strict=False)
    return [Row(length - count, count, table) for count, length, table in parts if count]


class _Builder(backend.AttentionMetadataBuilder):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """vLLM's is abstract."""
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, **_: Any) -> Any:
        return common_attn_metadata


class _Attention(backend.AttentionImpl):  # type: ignore[misc]
    def __init__(
        self, num_heads: int, head_size: int, scale: float, *_: Any, exact: ExactModel, index: int
    ) -> None:
        self.num_heads, self.head_size, self.scale = num_heads, head_size, scale
        self.num_kv_heads = num_heads
        self.exact, self._index = exact, index

    def forward(
        self, _layer: Any, query: Any, _key: Any, _value: Any, cache: Any, batch: Any, **to: Any
    ) -> Any:
        """The cache is [block, head, offset, key and value]. A profiling run has no batch."""
        output = to["output"].zero_()
        if batch is not None:
            slots = cache.transpose(1, 2)
            output[:, 0, 0] = self.exact.attend(
                self._index, query[:, 0, 0], slots, rows_of(batch), batch.slot_mapping
            )
        return output


class ExactBackend(backend.AttentionBackend):  # type: ignore[misc]
    forward_includes_kv_cache_update = True
    supported_dtypes: ClassVar = [torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"  # A member of vLLM's AttentionBackendEnum.

    @staticmethod
    def get_impl_cls() -> type:
        return _Attention

    @staticmethod
    def get_builder_cls() -> type:
        return _Builder

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        return (KVCacheLayout.LBHNC, KVCacheLayout.BLHNC)


class _StateBuilder(_Builder):
    def build(self, common_prefix_len: int, common_attn_metadata: Any, **_: Any) -> Any:
        """As Mamba's does: a state is updated in place, where the runner has put it."""
        batch, caches = common_attn_metadata, self.vllm_config.cache_config.enable_prefix_caching
        places = mamba_get_block_table_tensor(
            batch.block_table_tensor, batch.seq_lens, self.kv_cache_spec, caches, 0
        )
        return [
            StateRow(row.start, row.count, place if row.start else None, place)
            for row, place in zip(rows_of(batch), places[:, 0].tolist(), strict=False)
        ]


class _StateBackend(backend.AttentionBackend):  # type: ignore[misc]
    @staticmethod
    def get_name() -> str:
        return "EXACT_STATE"

    @staticmethod
    def get_builder_cls() -> type:
        return _StateBuilder

    @classmethod
    def is_ssm(cls) -> bool:
        return True


class StateLayer(torch.nn.Module, MambaBase):  # type: ignore[misc]
    mamba_type = MambaAttentionBackendEnum.CUSTOM

    def __init__(self, vllm_config: Any, prefix: str, exact: ExactModel, index: int) -> None:
        super().__init__()
        self._prefix, self._exact, self._index = prefix, exact, index
        vllm_config.compilation_config.static_forward_context[prefix] = self

    def get_state_shape(self) -> Any:
        return STATE_SHAPES

    def get_state_dtype(self) -> Any:
        return STATE_DTYPES

    def get_attn_backend(self) -> type:
        return _StateBackend

    def forward(self, hidden: torch.Tensor, *_: torch.Tensor) -> torch.Tensor:
        output = torch.zeros_like(hidden)
        if batches := get_forward_context().attn_metadata:
            rows = batches[self._prefix]
            output[:, 0] = self._exact.recur(self._index, hidden[:, 0], self.kv_cache, rows)
        return output
