"""Joining and leaving a cache. The first user in checks its files, and the last out seals them."""

import errno
import itertools
import logging
import sys
import uuid
from collections import Counter
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import lmdb

from cachelaw_impl.shared import directory
from cachelaw_impl.shared.control import (
    BOOT,
    CLOCK_OFFSET,
    CLOSED,
    DAMAGED,
    DEPARTURES,
    HOLDERS,
    OPEN,
    SEAL,
    STARVED_BY,
    STATE,
    UNBUILT,
    WRITER,
    Control,
)
from cachelaw_impl.shared.datafile import DATA_FILE, READERS_FILE, fingerprint
from cachelaw_impl.shared.directory import CONTROL_FILE, HEADER_FILE, LOCKS_FILE, Header
from cachelaw_impl.shared.errors import DamagedError, OpenError
from cachelaw_impl.shared.layout import LeaseId
from cachelaw_impl.shared.locks import FIRST_HOLDER, NAMESPACE_COUNT, NAMESPACES, USERS, Locks
from cachelaw_impl.shared.settings import MIB, Settings
from cachelaw_impl.shared.store import Clock, Store

log = logging.getLogger("cachelaw.shared")

# LMDB allows a process one environment on a file, so the members in a process share it.
_stores: dict[tuple[int, int], Store] = {}
_members: Counter[tuple[int, int]] = Counter()


def boot_id() -> int:
    return uuid.UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip()).int >> 65


class Purpose(Enum):
    USE = auto()
    CREATE_TEMPORARY = auto()
    VISIT = auto()
    """To look, which destroys nothing."""


class Member:
    """One user of a cache. Every call must be made under `threads.working()`."""

    def __init__(
        self, path: Path, settings: Settings | None, clock: Clock, purpose: Purpose = Purpose.USE
    ) -> None:
        if sys.platform != "linux":
            raise OpenError("the shared cache needs Linux, for its locks")
        self.path, self.clock, self._purpose = path, clock, purpose
        self._found_alone = False
        self.discarded: str | None = None
        self._leases: dict[str, list[LeaseId]] = {}
        self._serials = itertools.count()
        try:
            while not self._enter(settings):
                pass
        except (OSError, lmdb.Error) as error:
            raise OpenError(f"cannot open a cache in {path}: {error}") from error

    def new_lease(self, request: str) -> LeaseId:
        """Called under the write lock, which orders it with another thread's release."""
        lease = self.holder, next(self._serials)
        self._leases.setdefault(request, []).append(lease)
        return lease

    def release(self, request: str) -> None:
        if request in self._leases:
            self.store.release(lambda: self._leases.pop(request, []))

    def is_alive(self, holder: int) -> bool:
        return holder == self.holder or self.locks.held_by_another(holder)

    def _enter(self, settings: Settings | None) -> bool:
        """False if the cache was removed while this waited to open it."""
        directory.prepare(self.path, create=settings is not None)
        self.locks, entered = Locks(self.path / LOCKS_FILE), False
        try:
            with self.locks.open_close_mutex():
                if self.locks.status().st_nlink:
                    self._join(settings)
                    entered = True
        finally:
            if not entered:
                self.locks.close()
        return entered

    def _join(self, settings: Settings | None) -> None:
        new = not (self.path / HEADER_FILE).exists()
        if new and settings:
            temporary = self._purpose is Purpose.CREATE_TEMPORARY
            directory.write_header(self.path, Header(temporary=temporary, settings=settings))
        self.header = directory.read_header(self.path)
        if settings:
            directory.check_settings(self.path, self.header.settings, settings)
        namespace = self._require_one_namespace()
        status = self.locks.status()
        self._key = status.st_dev, status.st_ino
        if self._key not in _stores:
            self._found_alone = alone = not self.locks.held_by_another(USERS)
            _stores[self._key] = self._open_first(new) if alone else self._open(first=False)
        self.store = _stores[self._key]
        _members[self._key] += 1
        self.holder = FIRST_HOLDER + self.store.control.words[HOLDERS]
        self.store.control.words[HOLDERS] += 1
        self.locks.take(self.holder)
        self.locks.take(USERS, shared=True)
        self.locks.take(namespace, shared=True)

    def _require_one_namespace(self) -> int:
        """The byte of this PID namespace. With two, a user that closes or dies could end the
        snapshots or the write lock of another that has the same id."""
        ours = NAMESPACES + Path("/proc/self/ns/pid").stat().st_ino % NAMESPACE_COUNT
        held = self.locks.held_by_another
        if held(NAMESPACES, NAMESPACE_COUNT) and not held(ours):
            raise OpenError(
                f"the cache in {self.path} is in use in another PID namespace, and LMDB tells its "
                "users apart by process id. Give the containers one PID namespace (docker run "
                "--pid=container:NAME; shareProcessNamespace in Kubernetes), or a directory each"
            )
        return ours

    def _open_first(self, new: bool) -> Store:
        if self._purpose is Purpose.VISIT:
            return self._open(first=True)
        if (self.path / DATA_FILE).exists() or (self.path / CONTROL_FILE).exists():
            try:
                return self._open(first=True)
            except DamagedError as error:
                self.discarded = str(error)
                log.warning("discarding the cache in %s: %s", self.path, error)
                directory.remove_contents(self.path)
        try:
            return self._open(first=True, create=True)
        except (OSError, lmdb.Error) as error:
            (directory.remove if new else directory.remove_contents)(self.path)
            if isinstance(error, lmdb.DiskError) or getattr(error, "errno", 0) == errno.ENOSPC:
                needed = self.header.settings.file_bytes // MIB + 2
                raise OpenError(f"there is no room for {needed:,} MiB in {self.path}") from None
            raise

    def _open(self, *, first: bool, create: bool = False) -> Store:
        control = Control(self.path / CONTROL_FILE, create=create)
        words, store = control.words, None
        try:
            if not create and words[STATE] == UNBUILT:
                raise DamagedError("its creation was interrupted")
            if first and words[STATE] == OPEN and words[BOOT] != boot_id():
                raise DamagedError("the machine stopped while it was open")
            if first and words[DAMAGED] and self._purpose is not Purpose.VISIT:
                raise DamagedError("damage was found in it while it was in use")
            if not first and not (self.path / READERS_FILE).exists():
                # A new one would hold a second write lock.
                raise DamagedError(f"{READERS_FILE} was removed while the cache was in use")
            checks = first and (self._purpose is Purpose.VISIT or not self._is_sealed(control))
            store = Store(self.path, self.header, control, checks=checks, create=create)
            if first:
                if words[BOOT] != boot_id():  # The clock has started over. Ages go on from before.
                    words[CLOCK_OFFSET] = store.totals().now_ns - self.clock()
                words[BOOT], words[STATE], words[STARVED_BY] = boot_id(), OPEN, 0
                words[WRITER], words[SEAL], words[DEPARTURES] = 0, 0, words[HOLDERS]
                if not self.header.temporary:
                    control.flush()
        except BaseException:
            (store or control).close()
            raise
        return store

    def _is_sealed(self, control: Control) -> bool:
        """Whether the data file is just as its last users left it, so that no page needs a check.

        A user that died may have been ended by LMDB at a damaged page, so its death unseals too.
        """
        seal = control.words[SEAL] if (self.path / DATA_FILE).exists() else 0
        return seal != 0 and seal == fingerprint(self.path, boot_id())

    def leave(self) -> None:
        try:
            with self.locks.open_close_mutex():
                self.store.control.words[DEPARTURES] += 1
                self.locks.drop(USERS)
                last = not self.locks.held_by_another(USERS) and self.locks.status().st_nlink > 0
                try:
                    if last and not self.header.temporary:
                        self._seal()
                finally:
                    _members[self._key] -= 1
                    if not _members[self._key]:
                        del _members[self._key]
                        _stores.pop(self._key).close()
                visited = self._purpose is Purpose.VISIT and self._found_alone
                if last and self.header.temporary and not visited:
                    directory.remove(self.path)
        finally:
            self.locks.close()

    def _seal(self) -> None:
        """The mark that the files can be trusted after a reboot must reach the disk last."""
        words = self.store.control.words
        self.store.sync()
        if words[DEPARTURES] == words[HOLDERS]:
            with suppress(OSError):  # Unsealed, it is only slower to open.
                self.store.file.backdate()
                words[SEAL] = fingerprint(self.path, boot_id())
        self.store.control.flush()
        words[STATE] = CLOSED
        self.store.control.flush()


def abandon_stores() -> None:
    """In a forked child."""
    _members.clear()
    while _stores:
        _stores.popitem()[1].abandon()
