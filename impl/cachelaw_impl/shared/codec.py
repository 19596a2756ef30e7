"""Nested values as a small msgpack tree and a run of raw data, with no pickle.

In the tree, None, bools, floats, 64-bit ints and ASCII strings stand for themselves. Anything else
is a list that starts with its kind. Tensors, arrays and bytes point into the data, in which they
are aligned, so that encoding and decoding them copies nothing.
"""

import math
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from cachelaw_impl.shared import tensors
from cachelaw_impl.shared.errors import DamagedError

MAX_DEPTH = 64
MAX_VALUES = 1_000_000
_ALIGNMENT = 64
_PADDING = memoryview(bytes(_ALIGNMENT))
# numpy meets some malformed dtypes with SyntaxError.
_MALFORMED = msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError, SyntaxError


class TooLargeError(Exception):
    """Raised before the value that passes the limit is copied."""


class Encoded(msgspec.Struct, frozen=True):
    data: list[memoryview]
    """Views of the caller's own memory, wherever that is contiguous."""
    data_bytes: int
    tree: bytes


_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
_NONE = Encoded([], 0, msgspec.msgpack.encode(None))


def encode(value: object, name: str, limit_bytes: int) -> Encoded:
    """Raises TypeError or ValueError, naming the place, for what cannot be stored exactly."""
    if value is None:
        return _NONE
    encoder = _Encoder(limit_bytes)
    try:
        tree = encoder.node(value)
    except (TypeError, ValueError) as error:
        place = name + "".join(f"[{step!r:.40}]" for step in encoder.path[:8])
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"cannot store {place}: {error}") from None
    return Encoded(encoder.data, encoder.length, _pack(tree))


class _Encoder:
    def __init__(self, limit_bytes: int) -> None:
        self.room, self.values, self.length = limit_bytes, 0, 0
        self.data: list[memoryview] = []
        self.path: list[object] = []

    def node(self, value: Any) -> Any:
        # Types are matched exactly, because a subclass would come back as its base.
        kind = type(value)
        if value is None or kind is bool or kind is float:
            return value
        if kind is int:
            if -(2**63) <= value < 2**63:
                return value
            return ["int", value.to_bytes(self.claim(value.bit_length() // 8 + 1), signed=True)]
        if kind is str:
            self.claim(len(value))
            return value if value.isascii() else ["str", value.encode("utf-8", "surrogatepass")]
        if tensors.is_tensor(value):
            dtype, shape, length = tensors.describe(value)
            offset = self.place(tensors.raw(value, length)) if self.claim(length) else 0
            return ["tensor", offset, dtype, shape]
        if kind is dict:
            keys = self.children(len(value), zip(value, value, strict=True))
            return ["dict", keys, self.children(0, value.items())]
        if kind is list or kind is tuple:
            return [kind.__name__, self.children(len(value), enumerate(value))]
        if kind is complex:
            return ["complex", value.real, value.imag]
        return self.buffer(value)

    def children(self, count: int, pairs: Iterable[tuple[object, object]]) -> list[Any]:
        self.values += count
        if self.values > MAX_VALUES:
            raise ValueError(f"it passes the limit of {MAX_VALUES:,} values; use an array")
        if len(self.path) == MAX_DEPTH:
            raise ValueError(f"it is nested beyond the limit of {MAX_DEPTH} levels")
        nodes = []
        self.path.append(None)
        for self.path[-1], child in pairs:
            nodes.append(self.node(child))
        self.path.pop()
        return nodes

    def buffer(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is bytes or kind is bytearray:
            offset = self.place(memoryview(value), aligned=False) if self.claim(len(value)) else 0
            return [kind.__name__, offset, len(value)]
        if kind is np.ndarray or isinstance(value, np.generic):
            array = np.asarray(value)
            if array.dtype.hasobject or array.dtype.isbuiltin == 2:
                raise TypeError(f"arrays of dtype {array.dtype} are not supported")
            has_bytes = self.claim(array.nbytes)
            offset = self.place(np.ravel(array).view(np.uint8).data) if has_bytes else 0
            description = self.node(dtype_to_descr(array.dtype))
            return ["array" if kind is np.ndarray else "scalar", offset, description, array.shape]
        raise TypeError(f"{kind.__module__}.{kind.__qualname__} is not a supported type")

    def claim(self, length: int) -> int:
        self.room -= length
        if self.room < 0:
            raise TooLargeError
        return length

    def place(self, raw: memoryview, aligned: bool = True) -> int:
        """Append bytes to the data, and return their offset."""
        if aligned and (gap := -self.length % _ALIGNMENT):
            self.data.append(_PADDING[:gap])
            self.length += gap
        self.data.append(raw)
        self.length += len(raw)
        return self.length - len(raw)


def decode(tree: bytes, data: memoryview, device: Any = None) -> Any:
    """The value, as views of `data`. With a device, it shares no memory with `data`."""
    try:
        return _decode(_unpack(tree), data, device)
    except _MALFORMED as error:
        raise DamagedError(f"a stored item cannot be decoded: {error}") from error


def _decode(node: Any, data: memoryview, device: Any) -> Any:
    if type(node) is not list:
        return node
    match node:
        case ["tensor", offset, dtype, shape]:
            tensor = tensors.view(data, offset, dtype, shape)
            return tensor if device is None else tensors.deliver(tensor, device)
        case ["array" | "scalar", offset, *_] if offset < 0:
            raise ValueError("an offset is negative")  # numpy checks only the far end.
        case ["dict", keys, values]:
            pairs = zip(keys, values, strict=True)
            return {_decode(k, data, device): _decode(v, data, device) for k, v in pairs}
        case ["list" | "tuple" as kind, children]:
            values = [_decode(child, data, device) for child in children]
            return values if kind == "list" else tuple(values)
        case ["array" | "scalar" as kind, offset, description, shape]:
            array = _array(data, offset, descr_to_dtype(_decode(description, data, None)), shape)
            if kind == "scalar":
                return array.copy()[()]
            return array if device is None else array.copy()
        case ["bytes" | "bytearray" as kind, offset, length]:
            if not 0 <= offset <= offset + length <= len(data):
                raise ValueError("bytes lie outside the item")
            return (bytes if kind == "bytes" else bytearray)(data[offset : offset + length])
        case ["str", bytes(text)]:
            return text.decode("utf-8", "surrogatepass")
        case ["int", bytes(digits)]:
            return int.from_bytes(digits, signed=True)
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
    raise ValueError(f"unknown node {node!r:.60}")


def _array(data: memoryview, offset: int, dtype: np.dtype[Any], shape: list[int]) -> Any:
    if dtype.hasobject:
        raise ValueError("an array of objects would be read as pointers")
    if not math.prod(shape) * dtype.itemsize:
        return np.zeros(shape, dtype)
    return np.ndarray(shape, dtype, data, offset)
