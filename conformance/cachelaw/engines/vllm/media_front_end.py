"""What vLLM's front end does with a sender cache, given items that need no model to process."""

import inspect
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from vllm.multimodal import inputs

from cachelaw.adapters.media_payloads import label_of, payload_of
from cachelaw_spec.media import DAMAGED, Config, Send, label

try:
    from vllm.multimodal.processing import processor as processing
except ImportError:  # Until it became a package.
    from vllm.multimodal import processing

FIELD = "pixel_values"
_BASE = processing.BaseMultiModalProcessor
_PROCESSOR = SimpleNamespace(
    _recompute_cached_prompt_update=partial(_BASE._recompute_cached_prompt_update, None)
)
"""All that the merge asks of its processor."""
_MERGE_TAKES_HITS = "mm_is_cached" in inspect.signature(_BASE._merge_mm_kwargs).parameters
_ELEMENTS_ARE_NAMED = "modality" in inspect.signature(inputs.MultiModalFieldElem).parameters
_FEATURES_HAVE_HASHES = "mm_hash" in inspect.signature(inputs.MultiModalFeatureSpec).parameters


class Prepared(NamedTuple):
    features: list[Any]
    """What the engine is sent, in the order of the prompt."""
    processed: frozenset[str]
    notes: tuple[str, ...]


def prepare(cache: Any, config: Config, send: Send) -> Prepared:
    """The steps of `_cached_apply_hf_processor`, with vLLM's own merge, and of `process_inputs`."""
    hashes: dict[str, list[str]] = {}
    places = []
    for key in send.items:
        alike = hashes.setdefault(modality := config.modality(key), [])
        places.append((key, modality, len(alike)))
        alike.append(key)
    hits = {modality: cache.is_cached(keys) for modality, keys in hashes.items()}
    processed = [(key, modality) for key, modality, at in places if not hits[modality][at]]
    items: dict[str, list[Any]] = {modality: [] for modality in hashes}
    updates: dict[str, list[Any]] = {modality: [] for modality in hashes}
    for key, modality in processed:
        items[modality].append(_item(modality, payload_of(label(key, send.request), config)))
        updates[modality].append([_update(modality, label(key, send.request))])
    try:
        items, updates = _BASE._merge_mm_kwargs(
            _PROCESSOR,
            cache,
            mm_hashes=hashes,
            mm_missing_kwargs=inputs.MultiModalKwargsItems(items),
            mm_missing_prompt_updates=updates,
            **({"mm_is_cached": hits} if _MERGE_TAKES_HITS else {}),
        )
    finally:
        if hasattr(cache, "release_sender_touches"):
            cache.release_sender_touches()
    features = [
        inputs.MultiModalFeatureSpec(
            data=items[modality][at],
            modality=modality,
            identifier=key,
            mm_position=inputs.PlaceholderRange(offset=offset, length=1),
            **({"mm_hash": key} if _FEATURES_HAVE_HASHES else {}),
        )
        for offset, (key, modality, at) in enumerate(places)
    ]
    notes = tuple(bytes(updates[m][at][0].content.full).decode() for _, m, at in places)
    return Prepared(features, frozenset(key for key, _ in processed), notes)


def carried(features: list[Any]) -> frozenset[str]:
    return frozenset(each.identifier for each in features if FIELD in (each.data or ()))


def copied(features: list[Any]) -> list[Any]:
    """As another process gets them. A receiver writes into the features that it is given."""
    return [replace(feature) for feature in features]


def labels(features: list[Any], config: Config) -> tuple[str, ...]:
    return tuple(
        label_of(each.data[FIELD].data.numpy().tobytes(), config)
        if FIELD in (each.data or ())
        else DAMAGED
        for each in features
    )


def _item(modality: str, payload: bytes) -> Any:
    element = inputs.MultiModalFieldElem(
        data=torch.frombuffer(bytearray(payload), dtype=torch.uint8),
        field=inputs.MultiModalBatchedField(),
        **({"modality": modality, "key": FIELD} if _ELEMENTS_ARE_NAMED else {}),
    )
    return inputs.MultiModalKwargsItem({FIELD: element})


def _update(modality: str, notes: str) -> Any:
    content = processing.PromptUpdateDetails.from_seq(list(notes.encode()))
    return processing.ResolvedPromptUpdate(modality, 0, processing.UpdateMode.REPLACE, [0], content)
