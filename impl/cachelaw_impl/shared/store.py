"""LMDB itself: one environment for each cache in a process, its write lock and its free pages."""

import ctypes
import secrets
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import lmdb

from cachelaw_impl.shared import layout
from cachelaw_impl.shared.control import (
    CLOCK_OFFSET,
    GENERATION,
    IDENTITY,
    RESERVE_TAKEN,
    STARVED_BY,
    Control,
    allocate,
)
from cachelaw_impl.shared.errors import BusyError, DamagedError
from cachelaw_impl.shared.layout import LeaseId, Totals
from cachelaw_impl.shared.settings import PAGE_BYTES, PAGE_HEADER_BYTES, Settings, reserve_bytes
from cachelaw_impl.shared.snapshot import Snapshot, reporting_damage
from cachelaw_impl.shared.writer import Entry, NewLease, Writer

MAX_SNAPSHOTS = 4096
DATA_FILE, READERS_FILE = "data.mdb", "lock.mdb"
Clock = Callable[[], int]
Result = TypeVar("Result")
Work = Callable[[Writer], Result]


class Store:
    """Every call must be made under `threads.working()`."""

    def __init__(self, path: Path, settings: Settings, control: Control, *, create: bool) -> None:
        self.settings, self.control = settings, control
        self.held_seconds = 0.0
        """How long this process's latest write held the lock."""
        self._file_bytes = settings.file_bytes
        self._usable_bytes = self._file_bytes - reserve_bytes(settings)
        # Weak references that remove themselves. A WeakSet would double the cost of a snapshot.
        self._snapshots: dict[weakref.ref[Snapshot], int] = {}
        self._readers: set[weakref.ref[lmdb.Transaction[memoryview]]] = set()
        data = path / DATA_FILE
        if not create and (not data.is_file() or data.stat().st_size != self._file_bytes):
            raise DamagedError(f"{DATA_FILE} is missing or has the wrong length")
        allocate(path / READERS_FILE, 64 * (MAX_SNAPSHOTS + 2))
        try:
            self.environment = lmdb.open(
                bytes(path),
                map_size=self._file_bytes,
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
        try:
            allocate(data, self._file_bytes)  # A new file is sparse, and so may a copied one be.
            self._initialize() if create else self._recognize()
        except BaseException:
            self.environment.close()
            raise

    def _initialize(self) -> None:
        self.control.words[IDENTITY] = identity = secrets.randbits(63)
        with self.environment.begin(write=True) as tree:
            tree.put(layout.TOTALS, layout.encode(Totals(identity)))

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
                snapshot = Snapshot(self.environment, self.control)
            except lmdb.ReadersFullError:
                self.environment.reader_check()
                snapshot = Snapshot(self.environment, self.control)
        except lmdb.ReadersFullError:
            raise BusyError(f"the limit of {MAX_SNAPSHOTS:,} transactions are open") from None
        except lmdb.LockError:
            raise BusyError("a process in another PID namespace has this one's id") from None
        self._snapshots[weakref.ref(snapshot, self._snapshots.pop)] = holder
        self._readers.add(weakref.ref(snapshot.tree, self._readers.discard))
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
        """Which entries the cache now holds."""

        def decide(writer: Writer, chunk_bytes: int = self.settings.chunk_bytes) -> list[bool]:
            if writer.totals.generation != generation:
                return []
            budget = writer.budget(self._usable_bytes, self._file_bytes)
            return writer.commit(entries, new_lease, chunk_bytes, budget)

        # There may be pages enough, but in no runs as long as a chunk.
        kept = self.write(clock, decide, lambda w: decide(w, PAGE_BYTES - PAGE_HEADER_BYTES))
        return kept or [False] * len(entries)

    @reporting_damage
    def release(self, take_leases: Callable[[], list[LeaseId]]) -> None:
        with self.environment.begin(write=True) as tree:
            for lease in take_leases():
                # One of a commit that failed has no place reserved in the ring.
                if tree.get(layout.TWO.pack(layout.LEASE, *lease)) is not None:
                    self.control.append_release(lease)

    def reset(self) -> int:
        with self.environment.begin(write=True):
            self.control.words[GENERATION] += 1
            return self.control.words[GENERATION]

    def write(self, clock: Clock, work: Work[Result], *fallbacks: Work[Result]) -> Result | None:
        """Do the work in one transaction. None, with nothing written, for want of free pages."""
        try:
            return self._attempt(clock, work)
        except lmdb.MapFullError:
            self.environment.reader_check()
        with suppress(lmdb.MapFullError):
            self._attempt(clock, _rewrite_totals)  # What a write frees, the next cannot yet use.
        for each in (work, *fallbacks):
            with suppress(lmdb.MapFullError):
                return self._attempt(clock, each)
        self._note_starvation()
        return None

    def churn(self, clock: Clock) -> bool:
        """Make a write that changes nothing, but takes pages as any does. False if refused."""
        return bool(self.write(clock, _rewrite_totals))

    @reporting_damage
    def _attempt(self, clock: Clock, work: Work[Result]) -> Result | None:
        words, tree = self.control.words, self.environment.begin(write=True)
        started = time.perf_counter()
        try:
            if words[STARVED_BY]:
                if self.is_starved():
                    return None
                words[STARVED_BY] = 0
            writer = Writer(tree, self.settings, self.control, clock() + words[CLOCK_OFFSET])
            result = work(writer)
            if writer.changed:
                writer.finish()
        finally:
            tree.abort()
            self.held_seconds = time.perf_counter() - started
        # LMDB takes new pages only when it has none to reuse. So if it has taken them from the
        # reserve, less than the reserve is free, and stays so until the oldest snapshot closes.
        if (taken := self.used_bytes() - self._usable_bytes) > words[RESERVE_TAKEN]:
            words[RESERVE_TAKEN] = taken
            self._note_starvation()
        return result

    def used_bytes(self) -> int:
        """How far into the file LMDB has ever gone."""
        return (self.environment.info()["last_pgno"] + 1) * PAGE_BYTES

    def readers(self) -> list[tuple[int, int]]:
        """For each open snapshot, oldest first, the write that it saw last and its process."""
        rows = [line.split() for line in self.environment.readers().splitlines()[1:]]
        return sorted((int(row[2]), int(row[0])) for row in rows if row[-1].isdigit())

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

    def close(self) -> None:
        self.environment.close()
        self.control.close()

    def abandon(self) -> None:
        """Let go in a forked child, so that it can open the cache anew.

        py-lmdb drops an inherited transaction harmlessly, but closing an environment aborts those
        that remain, which frees the parent's reader slots. If one is still referred to, say by a
        debugger, the environment must never close, even at exit.
        """
        for reference in self._snapshots.copy():
            if snapshot := reference():
                snapshot.abandon()
        if self._readers:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        else:
            self.close()


def _rewrite_totals(writer: Writer) -> bool:
    writer.changed = True
    return True
