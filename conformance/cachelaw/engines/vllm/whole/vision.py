"""The exact model with images, which go through vLLM's processor, media caches and encoder cache.

An item is a picture in one colour, which is its number. Its width is its length in tokens.
"""

from typing import Any

import numpy as np
import torch
from transformers import BatchFeature
from vllm.model_executor.models.interfaces import SupportsMultiModal
from vllm.multimodal import MULTIMODAL_REGISTRY, processing
from vllm.multimodal.inputs import MultiModalFieldConfig

from cachelaw.engines.vllm.whole.files import IMAGE_WORD
from cachelaw.engines.vllm.whole.model import ExactText
from cachelaw_spec.kv import PLACEHOLDER, exact


class _Info(processing.BaseProcessingInfo):  # type: ignore[misc]
    def get_supported_mm_limits(self) -> dict[str, None]:
        return {"image": None}

    def get_mm_max_tokens_per_item(self, seq_len: int, mm_counts: Any) -> dict[str, int]:
        return {"image": self.get_hf_config().exact_item_tokens}


class _Dummies(processing.BaseDummyInputsBuilder):  # type: ignore[misc]
    def get_dummy_text(self, mm_counts: Any) -> str:
        return f"{IMAGE_WORD} " * int(mm_counts.get("image", 0))

    def get_dummy_mm_data(self, seq_len: int, mm_counts: Any, mm_options: Any) -> dict[str, Any]:
        width, count = self.info.get_hf_config().exact_item_tokens, mm_counts.get("image", 0)
        return {"image": self._get_dummy_images(width=width, height=1, num_images=count)}


class _Processor(processing.BaseMultiModalProcessor):  # type: ignore[misc]
    def _call_hf_processor(self, hf_data: Any, hf_kwargs: Any) -> Any:
        images, side = hf_data["images"], self.info.get_hf_config().exact_image_side
        pixels = np.stack([each.resize((side, side), 0) for each in images], dtype=np.float32)
        lengths = torch.tensor([each.width for each in images])
        return BatchFeature({"pixel_values": torch.from_numpy(pixels), "lengths": lengths})

    def _get_mm_fields_config(self, hf_inputs: Any, hf_processor_mm_kwargs: Any) -> Any:
        return dict.fromkeys(("pixel_values", "lengths"), MultiModalFieldConfig.batched("image"))

    def _get_prompt_updates(
        self, mm_items: Any, hf_processor_mm_kwargs: Any, out_mm_kwargs: Any
    ) -> list[Any]:
        def placeholders(index: int) -> list[int]:
            return [PLACEHOLDER] * int(out_mm_kwargs["image"][index]["lengths"].data)

        return [processing.PromptReplacement("image", [PLACEHOLDER], placeholders)]


@MULTIMODAL_REGISTRY.register_processor(_Processor, info=_Info, dummy_inputs=_Dummies)
class ExactVision(torch.nn.Module, SupportsMultiModal):  # type: ignore[misc]
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__()
        self.language_model = ExactText(vllm_config=vllm_config)
        self.exact = self.language_model.exact

    @classmethod
    def get_placeholder_str(cls, modality: str, i: int) -> str:
        return IMAGE_WORD

    def embed_multimodal(self, pixel_values: Any, lengths: Any, **_: Any) -> list[torch.Tensor]:
        return [
            self.language_model.embed_input_ids(
                pixels.new_tensor(exact.encode(_number(pixels), int(length), self.exact.weights))
            )
            for pixels, length in zip(pixel_values, lengths, strict=True)
        ]

    def forward(self, input_ids: Any, positions: Any, inputs_embeds: Any = None, **_: Any) -> Any:
        return self.language_model(input_ids, positions, inputs_embeds)

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return self.language_model.compute_logits(hidden_states)

    def load_weights(self, _weights: Any) -> set[str]:
        return set()


def _number(pixels: torch.Tensor) -> int:
    """The colour. One pixel of another gives a number that no item has."""
    colour = pixels[0, 0]
    if not (pixels == colour).all():
        return -1
    return int.from_bytes(bytes(colour.int().tolist()))
