"""Content keys for media items: BLAKE3 over an encoding that can be read back in one way only.

Every value is a type tag, a length and then its parts. Arrays are read in place where their
elements lie in order.
"""

import struct
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from blake3 import blake3

__all__ = ["CallerId", "media_key"]

MAX_DEPTH = 64
_CONTEXT = "cachelaw media key, format 1"
_EXIF_ORIENTATION = 0x0112
_header = struct.Struct("<cQ").pack
Write = Callable[[Any], object]


@dataclass(frozen=True)
class CallerId:
    """Stands for content that the caller has named. No name can yield the key of real content."""

    name: str


def media_key(media: object, *, model: str, modality: str, **settings: object) -> str:
    """64 hex digits, the same in every process and on every machine.

    `media` and `settings` (options, sample rate, frame numbers: whatever else affects the result)
    are made of arrays, tensors, PIL images, `CallerId`s, None, numbers, text and bytes, in lists,
    tuples and mappings. Anything else raises TypeError, since no encoding of it is known to be
    complete. A PIL image stands for its current frame, so give an animation as a list of frames.
    """
    hasher = blake3(derive_key_context=_CONTEXT)
    _encode([model, modality, settings, media], hasher.update, -1)
    return hasher.hexdigest()


def _encode(value: Any, write: Write, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} deep, or contains itself")
    if value is None:
        write(_header(b"n", 0))
    elif isinstance(value, bool):
        write(_header(b"b", value))
    elif isinstance(value, str):
        _leaf(b"s", value.encode(errors="surrogatepass"), write)
    elif isinstance(value, int):
        _leaf(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True), write)
    elif isinstance(value, float):
        _leaf(b"f", struct.pack("<d", value), write)
    elif isinstance(value, bytes | bytearray):
        _leaf(b"y", value, write)
    elif isinstance(value, list | tuple):
        write(_header(b"l", len(value)))
        for item in value:
            _encode(item, write, depth + 1)
    elif isinstance(value, Mapping):
        write(_header(b"m", len(value)))
        for name, item in sorted(_encoded_names(value, depth + 1), key=lambda pair: pair[0]):
            write(name)
            _encode(item, write, depth + 1)
    elif isinstance(value, CallerId):
        write(_header(b"c", 1))
        _encode(value.name, write, depth + 1)
    elif isinstance(value, np.ndarray | np.generic | memoryview):
        _encode_array(value, write)
    elif _is_a(value, "torch", "Tensor"):
        _encode_tensor(value, write)
    elif _is_a(value, "PIL.Image", "Image"):
        _encode_image(value, write)
    else:
        raise TypeError(f"cannot make a key from a value of type {type(value).__name__}")


def _leaf(tag: bytes, data: Any, write: Write) -> None:
    write(_header(tag, len(data)))
    write(data)


def _encoded_names(mapping: Mapping[Any, Any], depth: int) -> list[tuple[bytearray, Any]]:
    pairs = []
    for name, item in mapping.items():
        _encode(name, (encoded := bytearray()).extend, depth)
        pairs.append((encoded, item))
    return pairs


def _is_a(value: object, module: str, name: str) -> bool:
    """Whoever has such a value has imported its module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _encode_elements(dtype: str, shape: tuple[int, ...], raw: Any, write: Write) -> None:
    _leaf(b"a", f"{dtype} {' '.join(map(str, shape))}".encode(), write)
    _leaf(b"y", raw, write)


def _encode_array(value: Any, write: Write) -> None:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG" or hasattr(value, "mask"):
        raise TypeError(f"cannot make a key from a {type(value).__name__} of {array.dtype}")
    ordered = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    _encode_elements(array.dtype.name, array.shape, ordered.reshape(-1).view(np.uint8).data, write)


def _encode_tensor(tensor: Any, write: Write) -> None:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
        raise TypeError("cannot make a key from a sparse, quantized, nested or meta tensor")
    ordered = tensor.detach().resolve_conj().resolve_neg().contiguous().cpu()
    # A tensor of one element counts as contiguous whatever its stride, which `view` refuses.
    raw = ordered.as_strided((ordered.numel(),), (1,)).view(torch.uint8).numpy().data
    _encode_elements(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), raw, write)


def _encode_image(image: Any, write: Write) -> None:
    write(_header(b"p", 0))
    pixels = image.tobytes()  # First, as it loads the palette and the rest of a lazy image.
    looks = [image.info.get("transparency"), image.info.get("icc_profile")]
    looks += [image.getpalette("RGBA"), _orientation(image)]
    _encode([image.mode, image.size, looks, pixels], write, 0)


def _orientation(image: Any) -> object:
    with suppress(Exception):  # Pillow may raise on the first reading only, but a key must repeat.
        image.getexif()
    try:
        return repr(image.getexif().get(_EXIF_ORIENTATION, 1))
    except Exception:  # Pillow has no one exception for damaged metadata. The pixels still count.
        return image.info.get("exif")
