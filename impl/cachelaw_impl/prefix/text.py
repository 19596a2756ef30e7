"""A request's identity in the form that the tree compares."""

import hashlib
from array import array
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[int] | NDArray[np.integer[Any]]


class MediaItem(NamedTuple):
    """An image or clip that fills `length` positions of a prompt from `offset`."""

    identifier: str
    offset: int
    length: int


class Text:
    """Tokens, and a mark on each block at which something other than tokens enters the KV.

    Block 0 is always marked, with the salt and the adapter. Later blocks inherit all that through
    their path in the tree, so an unmarked run of them is compared as plain bytes.
    """

    __slots__ = ("marked", "marks", "tokens")

    def __init__(self, tokens: "array[int]", marks: dict[int, Hashable]) -> None:
        self.tokens = tokens
        self.marks = marks
        self.marked = sorted(marks)


def pack_tokens(tokens: Tokens, vocab_size: int) -> "array[int]":
    """A checked copy of the tokens, four bytes each."""
    if isinstance(tokens, np.ndarray):
        if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
            raise TypeError(f"tokens must be a row of integers, not {tokens.dtype}{tokens.shape}")
        if len(tokens) and (tokens.min() < 0 or tokens.max() >= vocab_size):
            raise _out_of_range(tokens.tolist(), vocab_size)
        packed = array("I")
        packed.frombytes(np.ascontiguousarray(tokens, np.int32).view(np.uint8).data)
        return packed
    if isinstance(tokens, bytes | bytearray | str):
        raise TypeError(f"tokens must be integers, not {type(tokens).__name__}")
    try:
        packed = array("I", tokens)
    except OverflowError:
        raise _out_of_range(tokens, vocab_size) from None
    except TypeError as error:
        raise TypeError(f"tokens must be a sequence of integers: {error}") from None
    if max(packed, default=0) >= vocab_size:
        raise _out_of_range(packed, vocab_size)
    return packed


def _out_of_range(tokens: Iterable[int], vocab_size: int) -> ValueError:
    position, token = next((i, t) for i, t in enumerate(tokens) if not 0 <= t < vocab_size)
    return ValueError(f"token {token} at position {position} is outside 0 to {vocab_size - 1}")


def mark_blocks(
    length: int,
    block_size: int,
    scope: Hashable,
    media: Iterable[MediaItem],
    embeds: NDArray[Any] | None,
) -> dict[int, Hashable]:
    """The marks of a prompt of `length` tokens."""
    try:
        hash(scope)
    except TypeError as error:
        raise TypeError(f"salt and lora must be hashable: {error}") from None
    marks: dict[int, list[Hashable]] = {0: [scope]}
    end = 0
    for identifier, offset, size in sorted(media, key=lambda item: item[1]):
        if not isinstance(identifier, str):
            raise TypeError(f"a media identifier must be a string, not {identifier!r}")
        if offset < end or not 1 <= size <= length - offset:
            raise ValueError(
                f"media item {identifier!r} (offset {offset}, length {size}) must lie within "
                f"the prompt of {length} tokens and overlap no other"
            )
        end = offset + size
        marks.setdefault(offset // block_size, []).append((identifier, offset, size))
    if embeds is not None:
        if not isinstance(embeds, np.ndarray) or embeds.dtype.hasobject:
            raise TypeError("embeds must be a numpy array of numbers")
        if embeds.ndim != 2 or len(embeds) != length:
            raise ValueError(f"embeds needs a row for each of {length} tokens, not {embeds.shape}")
        for start in range(0, length, block_size):
            rows = embeds[start : start + block_size]
            mark = (rows.dtype.str, rows.shape, hashlib.sha256(rows.tobytes()).digest(), "embeds")
            marks.setdefault(start // block_size, []).append(mark)
    return {block: tuple(parts) for block, parts in marks.items()}
