"""vLLM's keys of media items: its data parser, and then the hashing that its processor does."""

import inspect
import json
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import vllm
from vllm.multimodal import parse, processing

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.media_items import KeyFunction, as_media
from cachelaw_spec.keys import Item, Traits

_Inputs = getattr(processing, "ProcessorInputs", None)
_HASHES_INPUTS = _Inputs is not None and hasattr(_Inputs, "get_mm_hashes")
_TAKES_DECODING = _HASHES_INPUTS and "media_io_kwargs" in _Inputs.__dataclass_fields__  # type: ignore[union-attr]


class ArrayKeys(KeyFunction):
    tensors = False

    def key_of(self, item: Item) -> str:
        media = as_media(item, tensor=self.tensors)
        if item.modality == "video":
            media = (media, {"frames_indices": list(item.frames)})
        parser = parse.MultiModalDataParser(video_needs_metadata=True)
        parsed = parser.parse_mm_data({item.modality: [media]})
        ids = None if item.id is None else {item.modality: [item.id]}
        key: str = _hashes(item, parsed, ids)[item.modality][0]
        return key


class TensorKeys(ArrayKeys):
    tensors = True


def _hashes(item: Item, parsed: Any, ids: Any) -> Any:
    options = json.loads(item.options)
    if _Inputs is None or not _HASHES_INPUTS:
        # The method reads nothing of its processor but the model's name.
        processor = SimpleNamespace(info=SimpleNamespace(model_id=item.model))
        method = processing.BaseMultiModalProcessor._hash_mm_items
        return method(processor, parsed, options, {}, mm_uuids=ids)
    inputs = _Inputs([], parsed, ids, options)
    if _TAKES_DECODING:
        inputs.media_io_kwargs = {item.modality: json.loads(item.decoding)}
    chooses_algorithm = "hash_algorithm" in inspect.signature(inputs.get_mm_hashes).parameters
    return inputs.get_mm_hashes(item.model, *["blake3"] * chooses_algorithm)


_LEFT_OUT = {
    "sample_rate": True,  # The parser resamples first.
    "transparent": not hasattr(parse, "convert_image_mode"),  # Nothing paints a background.
    "decoding": not _TAKES_DECODING,
}
_TRAITS = Traits(takes=tuple(part for part in Traits().takes if not _LEFT_OUT.get(part)))
_TENSOR_TRAITS = replace(  # The parser turns audio into an array.
    _TRAITS, modalities=("image", "video"), dtypes=(*_TRAITS.dtypes, "bfloat16")
)
ADAPTERS = [
    Adapter("keys", ArrayKeys, traits=_TRAITS, subject="arrays", version=vllm.__version__),
    Adapter("keys", TensorKeys, traits=_TENSOR_TRAITS, subject="tensors", version=vllm.__version__),
]
