"""A request, with its identity in the form that the tree compares."""

import hashlib
import sys
from array import array
from collections.abc import Iterable, Sequence
from operator import index
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.indices import INT32

Tokens = Sequence[int] | NDArray[np.integer[Any]]
Marks = dict[int, bytes]

PLAIN: Marks = {0: b"plain"}
_SIGNS = slice(3 if sys.byteorder == "little" else 0, None, 4)  # The highest byte of each token.
_UINT32 = np.dtype(np.uint32)


class MediaItem(NamedTuple):
    """An image or clip that fills `length` positions of a prompt from `offset`."""

    identifier: str
    offset: int
    length: int


class Request:
    """Tokens, and a mark on each block at which something other than tokens enters the KV.

    Block 0 is always marked, with the salt and the adapter. Later blocks inherit all that through
    their path in the tree, so an unmarked run of them is compared as plain bytes.
    """

    __slots__ = (
        "__weakref__",
        "block_size",
        "checkpoints",
        "digests",
        "loading",
        "marked",
        "marks",
        "priority",
        "published",
        "quiet",
        "scaled",
        "tables",
        "tokens",
        "visit",
        "waiting",
        "window_at",
    )

    tables: list["array[int]"]  # One for each group, with 0 where it has no block.
    published: int  # How many blocks of this size have had their turn to enter the tree.
    waiting: int  # How many of the tokens have no slot yet.
    window_at: int  # The position up to which the windows have slid.
    quiet: int  # How many more tokens would neither take, fill nor release a block.
    loading: bool
    scaled: dict[int, "Request"]  # The same tokens and tables, for each larger size of block.
    checkpoints: set[int]  # Which of its state blocks are cached.
    priority: int
    visit: Any  # The eviction order's, if there is one.

    def __init__(self, tokens: "array[int]", marks: Marks, block_size: int) -> None:
        self.tokens = tokens
        self.marks = marks
        self.block_size = block_size
        self.priority = 0
        self.marked = sorted(marks) if len(marks) > 1 else None
        self.digests: list[bytes] | None = None

    def at_scale(self, scale: int) -> "Request":
        return self if scale == 1 else self.scaled[scale]

    def content(self, index: int, lookahead: int) -> bytes:
        """All that a block's KV depends on, apart from the blocks before it."""
        tokens = self.tokens[index * self.block_size : (index + 1) * self.block_size + lookahead]
        return tokens.tobytes() + self.marks.get(index, b"")

    def name(self, group: int, index: int, lookahead: int) -> bytes:
        """A SHA-256 chain over all that a block's KV depends on, and its group."""
        digests = self.digests = self.digests or []
        while len(digests) <= index:
            content = self.content(len(digests), lookahead)
            digests.append(
                hashlib.sha256((digests[-1] if digests else bytes(32)) + content).digest()
            )
        return digests[index] + bytes((group,))


def new_request(
    tokens: "array[int]",
    block_size: int,
    scales: Iterable[int],
    salt: str | None,
    lora: str | None,
    media: Iterable[MediaItem],
    embeds: NDArray[Any] | None,
    lookahead: int,
) -> Request:
    """A request that can be seen at each of these scales."""
    extras, views = (salt, lora, list(media or ()), embeds, lookahead), {}
    for scale in {1, *scales}:
        marks = mark_blocks(len(tokens), scale * block_size, *extras)
        views[scale] = Request(tokens, marks, scale * block_size)
    request = views.pop(1)
    request.scaled = views
    return request


def pack_tokens(tokens: Tokens, vocab_size: int) -> "array[int]":
    """A checked copy of the tokens, four bytes each."""
    if isinstance(tokens, np.ndarray):
        if tokens.dtype is not INT32 or tokens.ndim != 1:
            tokens = _as_int32(tokens, vocab_size)
        if len(tokens) > 512 and tokens.flags.c_contiguous:
            (packed := array("I")).frombytes(tokens.data.cast("B"))
        else:
            packed = array("I", raw := tokens.tobytes())
            if vocab_size == 2**31 and len(raw) < 1024 and raw[_SIGNS].isascii():
                return packed
    elif isinstance(tokens, bytes | bytearray | str):
        raise TypeError(f"tokens must be integers, not {type(tokens).__name__}")
    else:
        try:
            packed = array("I", tokens)
        except OverflowError:
            raise _out_of_range(tokens, vocab_size) from None
        except TypeError as error:
            raise TypeError(f"tokens must be a sequence of integers: {error}") from None
    # Read as unsigned, a negative token is too large. argmax starts up faster than max.
    if len(packed) > 24:
        largest = packed[np.frombuffer(packed, _UINT32).argmax()]
    else:
        largest = max(packed, default=0)
    if largest >= vocab_size:
        raise _out_of_range(tokens if isinstance(tokens, np.ndarray) else packed, vocab_size)
    return packed


def _as_int32(tokens: NDArray[Any], vocab_size: int) -> NDArray[np.int32]:
    if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
        raise TypeError(f"tokens must be a row of integers, not {tokens.dtype}{tokens.shape}")
    if len(tokens) and (tokens.min() < 0 or int(tokens.max()) >= vocab_size):
        raise _out_of_range(tokens, vocab_size)
    return tokens.astype(np.int32)


def _out_of_range(tokens: Iterable[Any], vocab_size: int) -> ValueError:
    position, token = next((i, t) for i, t in enumerate(tokens) if not 0 <= int(t) < vocab_size)
    return ValueError(f"token {token} at position {position} is outside 0 to {vocab_size - 1}")


def mark_blocks(
    length: int,
    block_size: int,
    salt: str | None,
    lora: str | None,
    media: Iterable[MediaItem],
    embeds: NDArray[Any] | None,
    lookahead: int = 0,
) -> Marks:
    """The marks of a prompt of `length` tokens. `repr` quotes each part, so none can alias.

    A position belongs to the first block that depends on it, `lookahead` positions earlier.
    """
    parts: dict[int, list[object]] = {}
    for name, value in (("salt", salt), ("lora", lora)):
        if value is not None:
            parts.setdefault(0, []).append((name, _plain_string(name, value)))
    end = 0
    for identifier, offset, size in sorted(media, key=lambda item: item[1]):
        item = (_plain_string("a media identifier", identifier), index(offset), index(size))
        if offset < end or not 1 <= size <= length - offset:
            raise ValueError(
                f"media item {identifier!r} (offset {offset}, length {size}) must lie within "
                f"the prompt of {length} tokens and overlap no other"
            )
        end = offset + size
        parts.setdefault(max(0, item[1] - lookahead) // block_size, []).append(("media", *item))
    if embeds is not None:
        if not isinstance(embeds, np.ndarray) or embeds.dtype.hasobject:
            raise TypeError("embeds must be a numpy array of numbers")
        if embeds.ndim != 2 or len(embeds) != length:
            raise ValueError(f"embeds needs a row for each of {length} tokens, not {embeds.shape}")
        for start in range(0, max(1, length - lookahead), block_size):
            rows = embeds[start and start + lookahead : start + lookahead + block_size]
            part = ("embeds", str(rows.dtype), rows.shape, hashlib.sha256(rows.tobytes()).digest())
            parts.setdefault(start // block_size, []).append(part)
    return PLAIN | {block: repr(items).encode() for block, items in parts.items()}


def checked(name: str, value: int, least: int, most: int = 2**31) -> int:
    try:
        number = index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


def _plain_string(name: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return "".join((value, ""))  # A subclass may have a `repr` of its own.
