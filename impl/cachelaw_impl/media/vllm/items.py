"""vLLM's processed items as values that the shared cache stores, and references to them."""

import dataclasses
from typing import Any

from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFieldElem,
    MultiModalFlatField,
    MultiModalKwargsItem,
    MultiModalSharedField,
)

from cachelaw_impl.shared import Reference

_FIELDS = {
    "batched": MultiModalBatchedField,
    "flat": MultiModalFlatField,
    "shared": MultiModalSharedField,
}
_KINDS = {kind: name for name, kind in _FIELDS.items()}
_GENERATION, _SCOPE = "cachelaw_generation", "cachelaw_scope"


def encode_item(item: Any) -> dict[str, Any]:
    """Raises TypeError for an item that would not come back the same."""
    return {name: _encode_element(element) for name, element in item.items()}


def decode_item(stored: dict[str, Any]) -> Any:
    return MultiModalKwargsItem({name: _decode_element(*each) for name, each in stored.items()})


def _encode_element(element: Any) -> tuple[Any, ...]:
    field = element.field
    if type(field) not in _KINDS or element.skip_mm_cache:
        raise TypeError("its field is of an unknown kind, or must not be cached")
    settings = {each.name: getattr(field, each.name) for each in dataclasses.fields(field)}
    if "slices" in settings:
        settings["slices"] = _encode_slices(settings["slices"])
    return element.data, _KINDS[type(field)], settings


def _decode_element(data: Any, kind: str, settings: dict[str, Any]) -> Any:
    if "slices" in settings:
        settings = {**settings, "slices": _decode_slices(settings["slices"])}
    return MultiModalFieldElem(data=data, field=_FIELDS[kind](**settings))


def _encode_slices(slices: Any) -> Any:
    if isinstance(slices, slice):  # Its bounds are often tensors, which vLLM too sends as ints.
        bounds = {"start": slices.start, "stop": slices.stop, "step": slices.step}
        return {name: None if bound is None else int(bound) for name, bound in bounds.items()}
    return type(slices)(map(_encode_slices, slices))


def _decode_slices(stored: Any) -> Any:
    if isinstance(stored, dict):
        return slice(stored["start"], stored["stop"], stored["step"])
    return type(stored)(map(_decode_slices, stored))


def scoped_key(scope: int, mm_hash: str) -> str:
    """The key in the cache. Senders of different scopes never find each other's items."""
    return f"{scope:x}/{mm_hash}" if scope else mm_hash


def reference_item(reference: Reference, scope: int = 0) -> Any:
    """What travels in place of a stored item. The request has its hash already.

    The scheduler strips the items that the prefix cache covers, unless they have an "address".
    """
    values = {"address": 0, _GENERATION: reference.generation, _SCOPE: scope}
    field = MultiModalBatchedField()
    return MultiModalKwargsItem(
        {name: MultiModalFieldElem(data=value, field=field) for name, value in values.items()}
    )


def is_reference(item: Any) -> bool:
    return item is not None and _GENERATION in item


def reference_in(item: Any, mm_hash: str) -> Reference | None:
    if not is_reference(item):
        return None
    return Reference(item[_GENERATION].data, scoped_key(item[_SCOPE].data, mm_hash))
