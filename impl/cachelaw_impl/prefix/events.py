"""KV events, from which a router can tell what a cache would hit."""

from array import array
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import groupby
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from cachelaw_impl.prefix.request import (
    MediaItem,
    Request,
    Tokens,
    checked,
    new_request,
    pack_tokens,
)


class KVEvent(NamedTuple):
    """Each copy of a block is `stored` and `removed` once, unless all are `cleared` first."""

    kind: Literal["stored", "removed", "cleared"]
    group: int = 0
    keys: tuple[int, ...] = ()
    parent: int | None = None
    """The key of the block before the first stored one."""
    tokens: tuple[int, ...] = ()
    """A block of tokens for each stored key."""


def block_keys(
    tokens: Tokens,
    block_size: int = 16,
    *,
    salt: str | None = None,
    lora: str | None = None,
    media: Iterable[MediaItem] = (),
    embeds: NDArray[Any] | None = None,
    lookahead: int = 0,
) -> list[int]:
    """The 64-bit keys that events give to a prompt's full blocks, in any group and process."""
    size, lookahead = checked("block_size", block_size, 1), checked("lookahead", lookahead, 0)
    packed = pack_tokens(tokens, 2**31)
    request = new_request(packed, size, (), salt, lora, media, embeds, lookahead)
    return list(_chain(request, 0, range((len(packed) - lookahead) // size), lookahead))


class EventLog:
    """Keys serve only the events, so two that collide can mislead a router but not a request."""

    def __init__(self, num_blocks: int, lookahead: int) -> None:
        self._lookahead = lookahead
        self._key = array("Q", [0]) * (num_blocks + 1)  # Meaningful while a block is cached.
        self._group = bytearray(num_blocks + 1)
        self.pending: list[KVEvent] = []

    def stored(self, request: Request, group: int, start: int, end: int, alone: bool) -> None:
        """If they stand `alone`, the block before them in the table may not be cached."""
        table, size, parent = request.tables[group], request.block_size, None
        if start and table[start - 1] and not alone:
            parent = self._key[table[start - 1]]
        elif start:
            *_, parent = _chain(request, 0, range(start), self._lookahead)
        keys = tuple(_chain(request, parent or 0, range(start, end), self._lookahead))
        for block, key in zip(table[start:end], keys, strict=True):
            self._key[block], self._group[block] = key, group
        tokens = tuple(request.tokens[start * size : end * size])
        self.pending.append(KVEvent("stored", group, keys, parent, tokens))

    def removed(self, blocks: Iterable[int]) -> None:
        for group, stretch in groupby(blocks, self._group.__getitem__):
            keys = tuple(map(self._key.__getitem__, stretch))
            self.pending.append(KVEvent("removed", group, keys))


def _chain(request: Request, key: int, blocks: range, lookahead: int) -> Iterator[int]:
    for index in blocks:
        content = key.to_bytes(8, "little") + request.content(index, lookahead)
        yield (key := int.from_bytes(blake2b(content, digest_size=8).digest(), "little"))
