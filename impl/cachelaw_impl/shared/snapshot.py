"""Reading: the cache as it was at one moment."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from typing import ParamSpec, TypeVar

import lmdb
import msgspec

from cachelaw_impl.shared import layout
from cachelaw_impl.shared.arena import Arena
from cachelaw_impl.shared.control import GENERATION, RELEASES, Control
from cachelaw_impl.shared.datafile import DataFile
from cachelaw_impl.shared.errors import ClosedError, DamagedError
from cachelaw_impl.shared.layout import Record, Totals

_NOTHING = memoryview(b"")
_BAD_CHUNK = "a stored item lacks a chunk, or has one of the wrong length"
_SIGNS_OF_DAMAGE = (
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.BadTxnError,  # What a transaction raises from then on.
    msgspec.DecodeError,
)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def reporting_damage(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Raise DamagedError for what LMDB and msgspec raise at a page that makes no sense."""

    @wraps(call)
    def reporting(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return call(*arguments, **options)
        except _SIGNS_OF_DAMAGE as error:
            raise DamagedError(f"the data file is damaged: {error}") from error

    return reporting


class Snapshot:
    """Keep LMDB's transaction out of local variables: see `Store.abandon`."""

    def __init__(
        self, environment: lmdb.Environment, control: Control, file: DataFile, arena: Arena | None
    ) -> None:
        self._lmdb: lmdb.Transaction[memoryview] | None = None
        self._file, self._arena, self._ending = file, arena, "the transaction has ended"
        self.generation = control.words[GENERATION]
        self.damage: str | None = None
        """Why nothing can be read, if so. The snapshot is open all the same."""
        try:
            file.require_ours()
            self._take(environment, control)
        except DamagedError as error:
            self.close()
            self.damage = str(error)

    @reporting_damage
    def _take(self, environment: lmdb.Environment, control: Control) -> None:
        words = control.words
        while True:  # Until no reset or release falls between the two readings.
            self.generation, releases = words[GENERATION], words[RELEASES]
            self._lmdb = environment.begin(buffers=True)
            if (stored := self._lmdb.get(layout.TOTALS)) is None:
                raise DamagedError("the data file has no totals")
            self.stored_totals = layout.decode_totals(stored)
            self.releases = control.releases(self.stored_totals.releases, releases)
            if words[GENERATION] == self.generation and words[RELEASES] == releases:
                return
            self.close()

    @property
    def tree(self) -> "lmdb.Transaction[memoryview]":
        if self._lmdb is None:
            raise DamagedError(self.damage) if self.damage else ClosedError(self._ending)
        return self._lmdb

    def require_open(self) -> None:
        if self._lmdb is None and not self.damage:
            raise ClosedError(self._ending)

    def require_readable(self) -> None:
        """Each call of a transaction does this before it touches the mapping."""
        self.require_open()
        self._file.require_ours()

    def close(self) -> None:
        self.damage = None
        if self._lmdb is not None:
            self._lmdb.abort()
            self._lmdb = None

    def abandon(self) -> None:
        """In a forked child, where to abort would be to end the parent's snapshot."""
        self._lmdb = self.damage = None
        self._ending = "the transaction belongs to the parent of this process"

    @reporting_damage
    def find(self, address: bytes) -> Record | None:
        """The record of a live item."""
        stored = self.tree.get(address)
        if stored is None:
            return None
        record = layout.decode_record(stored)
        current = layout.generation_of(address) == self.generation
        return record if current or record.leases > self._released[address] else None

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, memoryview]]:
        with self.tree.cursor() as cursor:
            more = cursor.set_range(prefix)
            while more and (key := bytes(cursor.key())).startswith(prefix):
                yield key, cursor.value()
                more = cursor.next()

    @reporting_damage
    def totals(self) -> Totals:
        """As they will be once a write has caught up with the resets and releases."""
        totals = layout.decode_totals(self.tree.get(layout.TOTALS, b""))
        totals.enter(self.generation)
        totals.leases -= len(self.releases)
        for address, count in self._released.items():
            record = layout.decode_record(self.tree.get(address, b""))
            if record.leases == count:
                totals.unlease(address, record)
        return totals

    @cached_property
    def _released(self) -> Counter[bytes]:
        leases = (self.tree.get(layout.TWO.pack(layout.LEASE, *id_), b"") for id_ in self.releases)
        return Counter(address for each in leases for address in layout.addresses_in(bytes(each)))

    @property
    def arena(self) -> Arena:
        """Checked, as it must be before its mapping is touched."""
        if self._arena is None:
            raise DamagedError("an item lies in an arena, and this cache has none")
        self._arena.file.require_ours()
        return self._arena

    def pieces(self, record: Record) -> list[memoryview]:
        """All five parts, as views into the files that die with the snapshot."""
        if record.extents:
            return list(self.arena.pieces(record.extents, 0, sum(record.parts)))
        chunks = [self.tree.get(key, _NOTHING) for key in layout.chunk_keys(record)]
        if sum(map(len, chunks)) != sum(record.parts):
            raise DamagedError(_BAD_CHUNK)
        return chunks

    @reporting_damage
    def copy_part(self, record: Record, part: int, target: memoryview) -> None:
        """Fill `target`, which has the length of that part."""
        if not (length := len(target)):
            return
        start, step = sum(record.parts[:part]), record.chunk_bytes
        if record.extents:
            self.arena.read(record.extents, start, target)
            return
        first, skip = divmod(start, step)
        last = (start + length - 1) // step
        with self.tree.cursor() as cursor:
            if cursor.set_key(layout.chunk_key(record.first_chunk + first)):
                at, chunk = 0, cursor.value()[skip:]
                for _ in range(first, last):
                    if (end := at + len(chunk)) >= length:
                        raise DamagedError(_BAD_CHUNK)
                    target[at:end] = chunk
                    cursor.next()
                    at, chunk = end, cursor.value()
                # Keys are sorted, so if the last is right, none was missing.
                whole = cursor.key() == layout.chunk_key(record.first_chunk + last)
                if whole and at == max(0, last * step - start) and len(chunk) >= length - at:
                    target[at:] = chunk[: length - at]
                    return
        raise DamagedError(_BAD_CHUNK)

    def read(self, record: Record, data_part: int, target: memoryview) -> bytes:
        """Fill `target` with the data of the payload or the metadata, and return its tree."""
        self.copy_part(record, data_part, target)
        return self.tree_for(record, data_part, target)

    def tree_for(self, record: Record, data_part: int, data: memoryview) -> bytes:
        tree = self.part(record, data_part + 1)
        if record.checksums and record.checksums[data_part // 2] != layout.checksum((data, tree)):
            raise DamagedError("a stored item does not match its checksum")
        return tree

    @reporting_damage
    def part(self, record: Record, part: int) -> bytes:
        start, length = sum(record.parts[:part]), record.parts[part]
        if record.extents:
            return b"".join(self.arena.pieces(record.extents, start, length))
        index, skip = divmod(start, record.chunk_bytes)
        chunk = self.tree.get(layout.chunk_key(record.first_chunk + index), _NOTHING)
        if skip + length <= len(chunk):
            return bytes(chunk[skip : skip + length])
        target = bytearray(length)
        self.copy_part(record, part, memoryview(target))
        return bytes(target)
