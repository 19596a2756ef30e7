"""Reading: the cache as it was at one moment."""

import weakref
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import lmdb
import msgspec

from cachelaw_impl.shared import layout
from cachelaw_impl.shared.arena import Arena, copy
from cachelaw_impl.shared.control import GENERATION, RELEASES, Control
from cachelaw_impl.shared.datafile import DataFile
from cachelaw_impl.shared.errors import ClosedError, DamagedError
from cachelaw_impl.shared.layout import LeaseId, Record, Totals

_NOTHING = memoryview(b"")
SIGNS_OF_DAMAGE = (
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.BadTxnError,  # What a transaction raises from then on.
    msgspec.DecodeError,
)
"""What LMDB and msgspec raise at a page that makes no sense."""


def damage(sign: Exception) -> DamagedError:
    return DamagedError(f"the data file is damaged: {sign}")


class Snapshot:
    """Keep LMDB's transaction out of local variables: see `Store.abandon`."""

    _lmdb: "lmdb.Transaction[memoryview] | None" = None
    _ending = "the transaction has ended"
    damage: str | None = None
    """Why nothing can be read, if so. The snapshot is open all the same."""

    def __init__(
        self, environment: lmdb.Environment, control: Control, file: DataFile, arena: Arena | None
    ) -> None:
        self._control, self._file, self._arena, words = control, file, arena, control.words
        self.generation = words[GENERATION]
        try:
            file.require_ours()
            while self._lmdb is None:  # Until no reset or release falls between the two readings.
                self.generation, self._release_count = words[GENERATION], words[RELEASES]
                self._lmdb = environment.begin(buffers=True)
                # They hide items of older generations, and the ring will not have them for ever.
                self._releases = self._unapplied_releases() if self.generation else None
                if words[GENERATION] != self.generation or words[RELEASES] != self._release_count:
                    self.close()
        except (DamagedError, *SIGNS_OF_DAMAGE) as error:
            self.close()
            self.damage = str(error if isinstance(error, DamagedError) else damage(error))

    def stored_totals(self) -> Totals:
        return layout.decode_totals(self.tree.get(layout.TOTALS, b""))

    def _unapplied_releases(self) -> list[LeaseId]:
        return self._control.releases(self.stored_totals().releases, self._release_count)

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
        if self._lmdb is None:
            self.require_open()
        self._file.require_ours()

    def close(self) -> None:
        self.damage = None
        if self._lmdb is not None:
            self._lmdb.abort()
            self._lmdb = None

    def abandon(self) -> bool:
        """In a forked child, where to abort would be to end the parent's snapshot. False if
        something else still refers to LMDB's transaction."""
        stray = weakref.ref(self._lmdb) if self._lmdb is not None else lambda: None
        self._lmdb = self.damage = None
        self._ending = "the transaction belongs to the parent of this process"
        return stray() is None

    def find(self, address: bytes) -> Record | None:
        """The record of a live item."""
        try:
            if (stored := self.tree.get(address)) is None:
                return None
            record = layout.decode_record(stored)
            if layout.generation_of(address) == self.generation:
                return record
            return record if record.leases > self._released[address] else None
        except SIGNS_OF_DAMAGE as error:
            raise damage(error) from error

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, memoryview]]:
        with self.tree.cursor() as cursor:
            more = cursor.set_range(prefix)
            while more and (key := bytes(cursor.key())).startswith(prefix):
                yield key, cursor.value()
                more = cursor.next()

    def totals(self) -> Totals:
        """As they will be once a write has caught up with the resets and releases."""
        try:
            totals = self.stored_totals()
            totals.enter(self.generation)
            totals.leases -= self._release_count - totals.releases
            for address, count in self._released.items():
                record = layout.decode_record(self.tree.get(address, b""))
                if record.leases == count:
                    totals.unlease(address, record)
        except SIGNS_OF_DAMAGE as error:
            raise damage(error) from error
        return totals

    @cached_property
    def _released(self) -> Counter[bytes]:
        releases = self._unapplied_releases() if self._releases is None else self._releases
        leases = (self.tree.get(layout.TWO.pack(layout.LEASE, *id_), b"") for id_ in releases)
        return Counter(address for each in leases for address in layout.addresses_in(bytes(each)))

    @property
    def arena(self) -> Arena:
        """Checked, as it must be before its mapping is touched."""
        if self._arena is None:
            raise DamagedError("an item lies in an arena, and this cache has none")
        self._arena.file.require_ours()
        return self._arena

    def pieces(self, record: Record, start: int, length: int) -> list[memoryview]:
        """These bytes of an item's parts, as views into the files that die with the snapshot."""
        if record.extents:
            return self.arena.pieces(record.extents, start, length)
        index, skip = divmod(start, record.chunk_bytes)
        left, pieces = sum(record.parts) - index * record.chunk_bytes, []
        try:
            while length > 0:
                chunk = self.tree.get(layout.chunk_key(record.first_chunk + index), _NOTHING)
                if len(chunk) != min(left, record.chunk_bytes) or len(chunk) <= skip:
                    raise DamagedError("a stored item lacks a chunk, or has one of a wrong length")
                pieces.append(piece := chunk[skip : skip + length])
                index, skip, left, length = index + 1, 0, left - len(chunk), length - len(piece)
        except SIGNS_OF_DAMAGE as error:
            raise damage(error) from error
        return pieces

    def part(self, record: Record, part: int) -> bytes:
        return b"".join(self.pieces(record, sum(record.parts[:part]), record.parts[part]))

    def read(self, record: Record, data_part: int, target: memoryview) -> bytes:
        """Fill `target` with the data of the payload or the metadata, and return its tree."""
        start, length = sum(record.parts[:data_part]), len(target) + record.parts[data_part + 1]
        at, rest = 0, []
        for piece in self.pieces(record, start, length):
            count = min(len(piece), len(target) - at)
            copy(target[at : at + count], piece[:count])
            rest.append(piece[count:])
            at += count
        tree = b"".join(rest)
        if record.checksums:
            require_checksum(record.checksums[data_part // 2], target, tree)
        return tree

    def view(self, record: Record) -> tuple[memoryview, bytes]:
        """The data and the tree of a payload in the arena. The data outlasts the snapshot."""
        arena, (data_bytes, tree_bytes, *_) = self.arena, record.parts
        tree = b"".join(arena.pieces(record.extents, data_bytes, tree_bytes))
        data = arena.view(record.extents, data_bytes)
        if record.checksums:
            require_checksum(record.checksums[0], data, tree)
        return data, tree


def require_checksum(expected: int, data: memoryview, tree: bytes) -> None:
    if layout.checksum((data, tree)) != expected:
        raise DamagedError("a stored item does not match its checksum")
