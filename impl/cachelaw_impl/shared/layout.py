"""What LMDB holds. A change here is a change of `FORMAT`.

There is one tree, since opening a named one would take the write lock. The first byte of a key
says what it is, and numbers in keys are big-endian.

    d holder                 -> when the holder of leases was first seen dead
    f stop                   -> the start of a free range of the arena, and the write that freed it
    i generation digest      -> Record (this key is an item's "address")
    l holder serial          -> the addresses that one commit leased
    o generation use         -> address, for each item that is not leased
    t                        -> Totals
    z number                 -> a chunk

An item has five parts: the data and the tree of its payload, the same of its metadata (see
`codec`), and its key. They lie end to end, in chunks with consecutive numbers or in extents of the
arena. A cache of format 1 has no arena.
"""

import hashlib
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Annotated, TypeAlias

import lmdb
import msgspec

FORMAT = 2
PAYLOAD_LAYOUTS = {1: "lmdb-chunks", 2: "lmdb-chunks-and-arena"}
"""For each format that can be opened."""

DEAD, FREE, ITEM, LEASE, ORDER, TOTALS, CHUNK = b"d", b"f", b"i", b"l", b"o", b"t", b"z"
PAYLOAD_DATA, PAYLOAD_TREE, METADATA_DATA, METADATA_TREE, KEY = range(5)
ADDRESS_BYTES = 41

ONE = struct.Struct(">cQ")
TWO = struct.Struct(">cQQ")
FREE_RANGE = struct.Struct(">QQ")
_BLAKE = hashlib.blake2b(digest_size=32)
_CHUNK_KEY = struct.Struct(">Q")
_FIRST_CHUNK_KEY = CHUNK[0] << 56

LeaseId = tuple[int, int]
"""The holder, and the holder's own serial number."""
Checksums = tuple[int, int] | None
"""Of the payload and of the metadata, each over its data and then its tree."""
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**56)]

Extents = tuple[tuple[_Count, _Count], ...]
"""Ranges of whole pages of the arena, each a start and a stop in bytes."""
Tree: TypeAlias = "lmdb.Transaction[bytes]"


class Record(msgspec.Struct, array_like=True, gc=False):
    first_chunk: _Count
    chunk_bytes: Annotated[int, msgspec.Meta(gt=0)]
    parts: tuple[_Count, _Count, _Count, _Count, _Count]
    """The length of each."""
    size: int
    checksums: Checksums = None
    use: Annotated[int, msgspec.Meta(ge=0)] = 0
    """The number of its last use. Unlike a time, no two items share it."""
    used_at_ns: int = 0
    leases: int = 0
    extents: Extents = ()

    @property
    def chunk_count(self) -> int:
        return 0 if self.extents else -(-sum(self.parts) // self.chunk_bytes)


class Totals(msgspec.Struct, array_like=True, gc=False):
    """An item of an older generation that has no lease is garbage: stored, but not live."""

    identity: int
    """Ties the data file to the control file."""
    generation: int = 0
    releases: int = 0
    """How many entries of the control file's list of releases have been applied."""
    now_ns: int = 0
    next_use: int = 0
    next_chunk: int = 0
    leases: int = 0
    lease_bytes: int = 0
    """The pages that their entries take: see `lease_bytes`."""
    stored_items: int = 0
    stored_bytes: int = 0
    leased_items: int = 0
    leased_bytes: int = 0
    garbage_items: int = 0
    garbage_bytes: int = 0
    admitted: int = 0
    reused: int = 0
    evicted_by_commits: int = 0
    evicted_by_evictor: int = 0

    @property
    def live_bytes(self) -> int:
        return self.stored_bytes - self.garbage_bytes

    def enter(self, generation: int) -> None:
        """Account for the resets since the last write."""
        if generation != self.generation:
            self.generation = generation
            self.garbage_items = self.stored_items - self.leased_items
            self.garbage_bytes = self.stored_bytes - self.leased_bytes

    def unlease(self, address: bytes, record: Record) -> None:
        """Account for an item whose last lease has ended."""
        self.leased_items -= 1
        self.leased_bytes -= record.size
        if generation_of(address) != self.generation:
            self.garbage_items += 1
            self.garbage_bytes += record.size


encode = msgspec.msgpack.encode
decode_record = msgspec.msgpack.Decoder(Record).decode
decode_totals = msgspec.msgpack.Decoder(Totals).decode


def checksum(pieces: Iterable[bytes | memoryview]) -> int:
    value = 0
    for piece in pieces:
        value = zlib.crc32(piece, value)
    return value


def key_bytes(key: str) -> bytes:
    if not isinstance(key, str):
        raise TypeError(f"a key must be a str, not {type(key).__name__}")
    return key.encode("utf-8", "surrogatepass")


def address_of(generation: int, key: bytes) -> bytes:
    """Of one length whatever the key, so that no key is too long or runs into another."""
    digest = _BLAKE.copy()
    digest.update(key)
    return ONE.pack(ITEM, generation) + digest.digest()


def generation_of(address: bytes) -> int:
    return int.from_bytes(address[1:9])


def order_key(address: bytes, record: Record) -> bytes:
    return ORDER + address[1:9] + record.use.to_bytes(8)


def lease_bytes(count: int) -> int:
    """What the entry of a lease on this many items takes, in half-empty pages."""
    return 2 * (32 + ADDRESS_BYTES * count)


def addresses_in(lease: bytes) -> Iterator[bytes]:
    return (lease[at : at + ADDRESS_BYTES] for at in range(0, len(lease), ADDRESS_BYTES))


def chunk_key(number: int) -> bytes:
    return _CHUNK_KEY.pack(_FIRST_CHUNK_KEY + number)


def chunk_keys(record: Record) -> Iterator[bytes]:
    first = _FIRST_CHUNK_KEY + record.first_chunk
    return map(_CHUNK_KEY.pack, range(first, first + record.chunk_count))
