"""SGLang's keys of media: that of a processor's output, and that of the media as they arrive."""

import json
from dataclasses import replace
from importlib import import_module

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.media_items import KeyFunction, as_media
from cachelaw.engines.sglang import IS_LEGACY, VERSION
from cachelaw_spec.keys import Item, Traits
from cachelaw_spec.keys.operations import Part

types = import_module(f"sglang.srt.managers.{'schedule_batch' if IS_LEGACY else 'req_types'}")
import_module("sglang.srt.managers.mm_utils")  # Which the first key would otherwise wait for.
identity = None if IS_LEGACY else import_module("sglang.srt.multimodal.cache.identity")


class ArrayFeatures(KeyFunction):
    """What the embedding cache and the prefix cache know an item by."""

    tensors = False

    def key_of(self, item: Item) -> str:
        made = types.MultimodalDataItem(
            modality=types.Modality[item.modality.upper()],
            feature=as_media(item, tensor=self.tensors),
            model_specific_data=json.loads(item.options),
        )
        made.set_pad_value()
        return str(made.hash) if IS_LEGACY else str(made.cache_key.hex())


class TensorFeatures(ArrayFeatures):
    tensors = True


class ArraySources(KeyFunction):
    """What the cache of a processor's outputs knows an item by."""

    tensors = False

    def key_of(self, item: Item) -> str:
        assert identity
        snapshot = identity.snapshot_media(as_media(item, tensor=self.tensors))
        key: str = identity.build_artifact_key(
            snapshot.content_digest,
            modality=item.modality,
            processor_fingerprint=item.model,
            preprocess_kwargs=json.loads(item.options),
        )
        return key


class TensorSources(ArraySources):
    tensors = True


_ARRAYS = Traits(takes=("content",) if IS_LEGACY else ("content", "options"))
_TENSORS = replace(_ARRAYS, dtypes=(*_ARRAYS.dtypes, "bfloat16"))
_SOURCE: tuple[Part, ...] = ("content", "options", "model")
_SUBJECTS: dict[str, tuple[type[KeyFunction], Traits]] = {
    "feature-arrays": (ArrayFeatures, _ARRAYS),
    "feature-tensors": (TensorFeatures, replace(_TENSORS, pieces=True)),
}
if not IS_LEGACY:
    _SUBJECTS |= {
        "source-arrays": (ArraySources, Traits(takes=(*_SOURCE, "mode", "transparent"))),
        "source-tensors": (TensorSources, replace(_TENSORS, takes=_SOURCE)),
    }
ADAPTERS = [
    Adapter("keys", kind, traits=traits, subject=name, version=VERSION)
    for name, (kind, traits) in _SUBJECTS.items()
]
