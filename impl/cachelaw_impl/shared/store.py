"""LMDB itself: one environment for each cache in a process, its write lock and its free pages."""

import ctypes
import logging
import os
import secrets
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import lmdb

from cachelaw_impl.shared import layout, readers, space
from cachelaw_impl.shared.arena import Arena
from cachelaw_impl.shared.control import (
    CLOCK_OFFSET,
    DAMAGED,
    GENERATION,
    IDENTITY,
    RESERVE_TAKEN,
    STARVED_BY,
    WRITER,
    WRITER_SINCE,
    Control,
    allocate,
)
from cachelaw_impl.shared.datafile import DATA_FILE, READERS_FILE, DataFile, require_sound_pages
from cachelaw_impl.shared.directory import Header
from cachelaw_impl.shared.errors import BusyError, DamagedError
from cachelaw_impl.shared.layout import LeaseId, Totals, Tree
from cachelaw_impl.shared.settings import PAGE_BYTES, PAGE_HEADER_BYTES, file_lengths
from cachelaw_impl.shared.snapshot import SIGNS_OF_DAMAGE, Snapshot, damage
from cachelaw_impl.shared.space import Space
from cachelaw_impl.shared.writer import Entry, NewLease, Writer

log = logging.getLogger("cachelaw.shared")

MAX_SNAPSHOTS = 4096
Clock = Callable[[], int]
Result = TypeVar("Result")
Work = Callable[..., Result]
Arguments = tuple[object, ...]


class Store:
    """Every call must be made under `threads.working()`."""

    def __init__(
        self, path: Path, header: Header, control: Control, *, checks: bool, create: bool
    ) -> None:
        self.settings, self.control = header.settings, control
        self.lengths = lengths = file_lengths(header.settings, has_arena=header.has_arena)
        self.held_ns = 0
        """How long this process has held the write lock, in all."""
        self._path, self._pid = path, os.getpid()
        self.arena: Arena | None = None
        # Weak references that remove themselves. A WeakSet would double the cost of a snapshot.
        self._snapshots: dict[weakref.ref[Snapshot], int] = {}
        if create:
            control.words[IDENTITY] = 2**62 + secrets.randbits(62)
        identity = control.words[IDENTITY]
        self.file = DataFile(path / DATA_FILE, lengths.data, identity, create=create)
        with ExitStack() as undo:
            undo.callback(self.file.close)
            if not create:
                self.file.require_ours()
                if checks:
                    require_sound_pages(path)
            if header.has_arena:
                self.arena = Arena(path, lengths.arena, identity, create=create)
                undo.callback(self.arena.close)
            self.environment = self._open_environment()
            if any(pid == self._pid for _, pid in self.readers()):
                # A dead process had this id. LMDB clears its snapshots only when this one closes.
                self.environment.close()
                self.environment = self._open_environment()
            undo.callback(self.environment.close)
            self._space = Space(self.arena, self.environment) if self.arena else None
            # A new file is sparse, and so may a copied one be.
            allocate(path / DATA_FILE, self.lengths.data)
            self._reader_locks = readers.relock(self.environment, path)
            undo.callback(self._reader_locks.close)
            self._initialize() if create else self._recognize()
            undo.pop_all()

    def _open_environment(self) -> lmdb.Environment:
        allocate(self._path / READERS_FILE, 64 * (MAX_SNAPSHOTS + 2))
        try:
            return lmdb.open(
                bytes(self._path),
                map_size=self.lengths.data,
                writemap=True,
                sync=False,
                metasync=False,
                mode=0o600,
                max_readers=MAX_SNAPSHOTS,
                max_spare_txns=0,
                lib_version=0,
            )
        except (lmdb.InvalidError, lmdb.CorruptedError, lmdb.VersionMismatchError) as error:
            raise DamagedError(f"LMDB cannot read {DATA_FILE}: {error}") from None

    def _initialize(self) -> None:
        self.file.mark()
        with self.environment.begin(write=True) as tree:
            tree.put(layout.TOTALS, layout.encode(Totals(self.control.words[IDENTITY])))
            space.give_back(tree, ((0, self.arena.length),) if self.arena else (), freed_by=0)

    def _recognize(self) -> None:
        try:
            identity = self.totals().identity
        except lmdb.Error as error:
            raise DamagedError(f"{DATA_FILE} cannot be read: {error}") from None
        if identity != self.control.words[IDENTITY]:
            raise DamagedError(f"{DATA_FILE} belongs to another cache")

    def snapshot(self, holder: int = 0) -> Snapshot:
        try:
            try:
                snapshot = Snapshot(self.environment, self.control, self.file, self.arena)
            except lmdb.ReadersFullError:
                self.environment.reader_check()
                snapshot = Snapshot(self.environment, self.control, self.file, self.arena)
        except lmdb.ReadersFullError:
            raise BusyError(f"the limit of {MAX_SNAPSHOTS:,} transactions are open") from None
        self._snapshots[weakref.ref(snapshot, self._snapshots.pop)] = holder
        return snapshot

    def totals(self) -> Totals:
        snapshot = self.snapshot()
        try:
            return snapshot.totals()
        finally:
            snapshot.close()

    def commit(
        self, clock: Clock, generation: int, entries: Sequence[Entry], new_lease: NewLease | None
    ) -> list[bool]:
        """Which entries the cache now holds.

        Large offers get pages of the arena first, and are copied there without the lock. Such a
        reservation is only a pin: LMDB is not written until the commit.
        """
        arena, least, large = self.arena, self.settings.arena_from_bytes, []
        for entry in entries:
            if entry.size >= least and not entry.stored:
                large.append(entry)
        try:
            if arena and large:
                arena.file.require_ours()
                self._locked(self._reserve, large)
                for entry in large:
                    if entry.reserved:
                        arena.write(entry.reserved, entry.pieces)
            kept = self.write(clock, Writer.commit, generation, entries, new_lease, self.lengths)
        except DamagedError as error:
            self.condemn(error)
            kept = None
        finally:
            for entry in large:
                if arena and entry.reserved:
                    arena.unpin(entry.reserved)
        return kept or [False] * len(entries)

    def _reserve(self, tree: Tree, entries: list[Entry]) -> None:
        for entry in entries:
            if self._space and tree.get(entry.address) is None:
                entry.reserved = self._space.find(tree, sum(entry.parts))
                if not entry.reserved and self.environment.reader_check():
                    entry.reserved = self._space.find(tree, sum(entry.parts))
                self._space.arena.pin(entry.reserved)

    def release(self, take_leases: Callable[[], list[LeaseId]]) -> None:
        def append(tree: Tree) -> None:
            # One of a commit that failed has no place reserved in the ring.
            keys = {lease: layout.TWO.pack(layout.LEASE, *lease) for lease in take_leases()}
            self.control.append_releases([lease for lease, key in keys.items() if tree.get(key)])

        try:
            self._locked(append)
        except DamagedError as error:
            self.condemn(error)
            take_leases()

    def reset(self) -> int:
        def advance(_tree: object = None) -> int:
            self.control.words[GENERATION] += 1
            return self.control.words[GENERATION]

        try:
            return self._locked(advance)
        except DamagedError as error:
            self.condemn(error)
            return advance()  # There are no commits left to keep it apart from.

    def write(self, clock: Clock, work: Work[Result], *arguments: object) -> Result | None:
        """Call `work` with a Writer, in one transaction. None, with nothing written, for want of
        free pages or after damage."""
        chunk_bytes = self.settings.chunk_bytes
        try:
            try:
                return self._attempt(clock, chunk_bytes, work, arguments)
            except lmdb.MapFullError:
                self.environment.reader_check()
            with suppress(lmdb.MapFullError):  # What a write frees, the next cannot yet use.
                self._attempt(clock, chunk_bytes, _rewrite_totals, ())
            # There may be pages enough, but in no runs as long as a chunk.
            for each in chunk_bytes, PAGE_BYTES - PAGE_HEADER_BYTES:
                with suppress(lmdb.MapFullError):
                    return self._attempt(clock, each, work, arguments)
            self._note_starvation()
        except DamagedError as error:
            self.condemn(error)
        return None

    def churn(self, clock: Clock) -> bool:
        """Make a write that changes nothing, but takes pages as any does. False if refused."""
        return bool(self.write(clock, _rewrite_totals))

    def condemn(self, error: DamagedError) -> None:
        """To write to a damaged tree would spread the damage, and LMDB may abort the process."""
        if not self.is_condemned():
            self.control.words[DAMAGED] = 1
            then = "Items travel inline until all its users have left, and then it is discarded"
            log.error("the cache in %s is damaged: %s. %s", self._path, error, then)

    def is_condemned(self) -> bool:
        return bool(self.control.words[DAMAGED])

    def _locked(self, work: Work[Result], *arguments: object) -> Result:
        """Call `work` with the tree, under the write lock. What it does not commit is dropped."""
        words, started = self.control.words, 0
        if words[DAMAGED]:
            raise DamagedError("damage has been found in it")
        self.file.require_ours()
        tree = self.environment.begin(write=True)
        try:  # Nothing may come before this: an interrupt there would leave the lock held.
            words[WRITER_SINCE] = started = time.monotonic_ns()
            words[WRITER] = self._pid
            return work(tree, *arguments)
        except SIGNS_OF_DAMAGE as error:
            raise damage(error) from error
        finally:
            tree.abort()
            if words[WRITER_SINCE] == started:  # Or the next holder has the lock already.
                words[WRITER] = 0
            self.held_ns += time.monotonic_ns() - started

    def _apply(
        self, tree: Tree, clock: Clock, chunk_bytes: int, work: Work[Result], arguments: Arguments
    ) -> Result | None:
        words = self.control.words
        if words[STARVED_BY]:
            if self.is_starved():
                return None
            words[STARVED_BY] = 0
        now_ns = clock() + words[CLOCK_OFFSET]
        writer = Writer(tree, self.settings, self.control, self._space, chunk_bytes, now_ns)
        if lost_ns := writer.totals.now_ns - now_ns:  # The clock has gone back. Ages go on.
            words[CLOCK_OFFSET] += lost_ns
        result = work(writer, *arguments)
        if writer.changed:
            writer.finish()
        return result

    def _attempt(
        self, clock: Clock, chunk_bytes: int, work: Work[Result], arguments: Arguments
    ) -> Result | None:
        words = self.control.words
        result: Result | None = self._locked(self._apply, clock, chunk_bytes, work, arguments)
        # LMDB takes new pages only when it has none to reuse. So if it has taken them from the
        # reserve, less than the reserve is free, and stays so until the oldest snapshot closes.
        if (taken := self.used_bytes() - self.lengths.usable) > words[RESERVE_TAKEN]:
            words[RESERVE_TAKEN] = taken
            self._note_starvation()
        return result

    def used_bytes(self) -> int:
        """How far into the file LMDB has ever gone."""
        return (self.environment.info()["last_pgno"] + 1) * PAGE_BYTES

    def readers(self) -> list[tuple[int, int]]:
        return readers.snapshots(self.environment)

    def is_starved(self) -> bool:
        if not (culprit := self.control.words[STARVED_BY]):
            return False
        self.environment.reader_check()
        return any(seen <= culprit for seen, _ in self.readers())

    def _note_starvation(self) -> None:
        # A snapshot of the latest write keeps no page from reuse. Were it blamed, nothing would be
        # written, and so every later snapshot would look just like it.
        latest = self.environment.info()["last_txnid"]
        older = (seen for seen, _ in self.readers() if seen < latest)
        self.control.words[STARVED_BY] = min(older, default=0)

    def close_snapshots(self, holder: int) -> None:
        for reference, its_holder in self._snapshots.copy().items():
            if its_holder == holder and (snapshot := reference()):
                snapshot.close()

    def sync(self) -> None:
        self.environment.sync(True)
        if self.arena:
            os.fsync(self.arena.file.descriptor)

    def close(self) -> None:
        self.environment.close()
        self._reader_locks.drop_all()
        self._close_files()

    def _close_files(self) -> None:
        self._reader_locks.close()
        self.file.close()
        self.control.close()
        if self.arena:
            self.arena.close()

    def abandon(self) -> None:
        """Let go in a forked child, so that it can open the cache anew.

        py-lmdb drops an inherited transaction harmlessly, but closing an environment aborts those
        that remain, which frees the parent's reader slots. If one is still referred to, say by a
        debugger, the environment must never close, even at exit.
        """
        snapshots = (reference() for reference in self._snapshots.copy())
        if [snapshot for snapshot in snapshots if snapshot and not snapshot.abandon()]:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        else:
            self.environment.close()
        self._close_files()


def _rewrite_totals(writer: Writer) -> bool:
    writer.changed = True
    return True
