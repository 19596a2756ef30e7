"""Reading: the cache as it was at one moment."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from typing import ParamSpec, TypeVar

import lmdb
import msgspec

from cachelaw_impl.shared import layout
from cachelaw_impl.shared.control import GENERATION, RELEASES, Control
from cachelaw_impl.shared.errors import ClosedError, DamagedError
from cachelaw_impl.shared.layout import Record, Totals

_NOTHING = memoryview(b"")
_BAD_CHUNK = "a stored item lacks a chunk, or has one of the wrong length"
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def reporting_damage(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Raise DamagedError for what LMDB and msgspec raise at a page that makes no sense."""

    @wraps(call)
    def reporting(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return call(*arguments, **options)
        except (lmdb.CorruptedError, lmdb.PageNotFoundError, msgspec.DecodeError) as error:
            raise DamagedError(f"the data file is damaged: {error}") from error

    return reporting


class Snapshot:
    """Keep LMDB's transaction out of local variables: see `Store.abandon`."""

    @reporting_damage
    def __init__(self, environment: lmdb.Environment, control: Control) -> None:
        self._lmdb: lmdb.Transaction[memoryview] | None = None
        self._ending = "the transaction has ended"
        words = control.words
        while True:  # Until no reset or release falls between the two readings.
            self.generation, releases = words[GENERATION], words[RELEASES]
            self._lmdb = environment.begin(buffers=True)
            if (stored := self._lmdb.get(layout.TOTALS)) is None:
                self.close()
                raise DamagedError("the data file has no totals")
            self.stored_totals = layout.decode_totals(stored)
            self.releases = control.releases(self.stored_totals.releases, releases)
            if words[GENERATION] == self.generation and words[RELEASES] == releases:
                return
            self.close()

    @property
    def tree(self) -> "lmdb.Transaction[memoryview]":
        if self._lmdb is None:
            raise ClosedError(self._ending)
        return self._lmdb

    def require_open(self) -> None:
        if self._lmdb is None:
            raise ClosedError(self._ending)

    def close(self) -> None:
        if self._lmdb is not None:
            self._lmdb.abort()
            self._lmdb = None

    def abandon(self) -> None:
        """In a forked child, where to abort would be to end the parent's snapshot."""
        self._lmdb, self._ending = None, "the transaction belongs to the parent of this process"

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

    def chunks(self, record: Record) -> list[memoryview]:
        """Views into the file, which die with the snapshot."""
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

    @reporting_damage
    def part(self, record: Record, part: int) -> bytes:
        index, skip = divmod(sum(record.parts[:part]), record.chunk_bytes)
        length = record.parts[part]
        chunk = self.tree.get(layout.chunk_key(record.first_chunk + index), _NOTHING)
        if skip + length <= len(chunk):
            return bytes(chunk[skip : skip + length])
        target = bytearray(length)
        self.copy_part(record, part, memoryview(target))
        return bytes(target)
