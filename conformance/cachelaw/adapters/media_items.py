"""The items of the `keys` contract as the objects that a Python engine takes."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from cachelaw_spec.keys import Config, Item, Key, Keyed, content_bytes

__all__ = ["KeyFunction", "as_media"]


class KeyFunction(ABC):
    """An adapter for `keys` that only has to say how an item is keyed."""

    def __init__(self, _config: Config) -> None:
        self._last: str | None = None

    @abstractmethod
    def key_of(self, item: Item) -> str: ...

    def key(self, operation: Key) -> Keyed:
        item = operation.item
        self._last = self.key_of(replace(item, id=self._last) if operation.id_is_last_key else item)
        return Keyed(self._last)


def as_media(item: Item, *, tensor: bool = False) -> Any:
    """A PIL image if the item has a mode, or else an array or a tensor in the item's layout.

    An item with cuts is a list of those.
    """
    if item.cuts:
        whole = as_media(replace(item, cuts=()), tensor=tensor)
        return [whole[start:end] for start, end in pairwise((0, *item.cuts, len(whole)))]
    if item.mode:
        return _as_picture(item)
    dtype = "int16" if item.dtype == "bfloat16" else item.dtype  # numpy has no bfloat16.
    array = np.frombuffer(bytearray(content_bytes(item)), dtype).reshape(item.shape)
    if item.layout == "column-major":
        array = np.asfortranarray(array)
    elif item.layout == "strided":
        array = np.stack([array, np.ones_like(array)], axis=-1)[..., 0]
    if not tensor:
        return array
    torch = importlib.import_module("torch")
    return torch.from_numpy(array).view(getattr(torch, item.dtype))


def _as_picture(item: Item) -> Any:
    height, width = item.shape[:2]
    pillow = importlib.import_module("PIL.Image")
    picture = pillow.frombytes(item.mode, (width, height), content_bytes(item))
    if item.palette:
        picture.putpalette(item.palette)
    if item.transparent is not None:
        picture.info["transparency"] = item.transparent
    return picture
