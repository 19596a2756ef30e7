"""Media items as plain data, and the one thing that a caller does with them."""

import math
from dataclasses import dataclass, field
from typing import Literal, get_args

from cachelaw_spec.contract import trait

Modality = Literal["image", "audio", "video"]
Dtype = Literal["uint8", "int8", "int16", "float16", "bfloat16", "int32", "float32"]
Mode = Literal["L", "P", "RGB", "RGBA", "CMYK"]
Layout = Literal["row-major", "column-major", "strided"]
Part = Literal[
    "content", "mode", "transparent", "sample_rate", "frames", "options", "decoding", "model", "id"
]

WIDTHS = dict(zip(get_args(Dtype), (1, 1, 2, 2, 2, 4, 4), strict=True))
"""The bytes in an element."""
CHANNELS = {"L": (), "P": (), "RGB": (3,), "RGBA": (4,), "CMYK": (4,)}
"""What follows height and width in the shape of a picture."""


@dataclass(frozen=True)
class Config:
    """A key function has no settings."""


@dataclass(frozen=True)
class Traits:
    takes: tuple[Part, ...] = trait(
        get_args(Part),
        "The parts of an item that the key function is given. Without `content`, it has only ids.",
        duty="Whatever `takes` leaves out must not change the result, or be applied before keying.",
        waives=("keys.results-are-told-apart",),
    )
    modalities: tuple[Modality, ...] = trait(get_args(Modality), "The kinds of media.")
    dtypes: tuple[Dtype, ...] = trait(
        tuple(name for name in WIDTHS if name != "bfloat16"), "The types of an array's elements."
    )
    pieces: bool = trait(False, "Content can be a list of arrays.", added=True)

    def __post_init__(self) -> None:
        if not (self.modalities and self.dtypes and {"content", "id"} & set(self.takes)):
            raise ValueError("it needs a modality and a dtype, and must take `content` or `id`")

    @property
    def takes_content(self) -> bool:
        return "content" in self.takes

    @property
    def takes_options(self) -> bool:
        return "options" in self.takes

    @property
    def takes_content_and_ids(self) -> bool:
        return self.takes_content and "id" in self.takes


@dataclass(frozen=True)
class Item:
    """An image, a sound or a video, with everything that goes into processing it."""

    shape: tuple[int, ...]
    data: tuple[int, ...] = ()
    """Bytes of the elements, in row-major order and little-endian. All other bytes are zero."""
    offset: int = 0
    """The position of the first byte of `data`."""
    dtype: Dtype = "uint8"
    layout: Layout = "row-major"
    """How the elements lie in memory when the engine gets them."""
    modality: Modality = "image"
    mode: Mode | None = None
    """Makes it a picture object, where it is otherwise a bare array."""
    palette: tuple[int, ...] = ()
    """In mode P: red, green and blue of each index in turn. Further indices are black."""
    transparent: int | None = None
    """In mode P: the index that lets the background show."""
    sample_rate: int | None = None
    frames: tuple[int, ...] = ()
    """Which frames of the source these are."""
    options: str = "{}"
    """The processor's options, as a JSON object."""
    decoding: str = "{}"
    """The decoder's options, as a JSON object."""
    model: str = "m"
    id: str | None = None
    """A name that the caller gives to the content, to spare the engine from reading it."""
    cuts: tuple[int, ...] = field(default=(), metadata={"added": True})
    """Makes it a list of arrays, such as several images: the first axis is cut at these places."""


def content_bytes(item: Item) -> bytes:
    """All the bytes of an item's elements, in row-major order."""
    size = math.prod(item.shape) * WIDTHS[item.dtype]
    return (bytes(item.offset) + bytes(item.data)).ljust(size, b"\0")


@dataclass(frozen=True)
class Key:
    """Compute the key of an item."""

    item: Item
    id_is_last_key: bool = False
    """The caller chooses as the item's id the key that the operation before this one returned."""


@dataclass(frozen=True)
class Keyed:
    key: str
