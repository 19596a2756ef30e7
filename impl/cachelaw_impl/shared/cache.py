"""The handle through which a process uses a cache."""

import atexit
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cachelaw_impl.shared import directory as directories
from cachelaw_impl.shared import inspection
from cachelaw_impl.shared.errors import ClosedError, OpenError
from cachelaw_impl.shared.evictor import run_round
from cachelaw_impl.shared.membership import Member, Purpose, abandon_stores
from cachelaw_impl.shared.owner import Candidate
from cachelaw_impl.shared.settings import Settings
from cachelaw_impl.shared.store import Clock
from cachelaw_impl.shared.threads import is_working, others_paused, working
from cachelaw_impl.shared.transaction import Transaction

_joined: set["SharedCache"] = set()
_unpickled: dict[tuple[Path, bool], "SharedCache"] = {}
_unpickling = threading.RLock()


class SharedCache:
    """One user of the cache in a directory: a sender, a receiver, or both.

    With `settings`, the cache is created if need be, and must match them if it exists. Without, it
    must exist. With `evictor=False`, this user never becomes the owner. `clock` gives nanoseconds,
    and must be the same for all users.

    Threads can share it. In a forked child, or unpickled, it is a new user of the same cache. All
    the copies that one process unpickles are one user, until that is closed.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        settings: Settings | None = None,
        *,
        evictor: bool = True,
        clock: Clock = time.monotonic_ns,
    ) -> None:
        _check_arguments(settings, evictor, clock)
        self._open(Path(directory), settings, evictor, clock, Purpose.USE)

    @classmethod
    def temporary(
        cls,
        settings: Settings,
        parent: str | os.PathLike[str] = "/dev/shm",
        *,
        evictor: bool = True,
        clock: Clock = time.monotonic_ns,
    ) -> Self:
        """A new cache in a directory of its own, which goes when its last user does.

        Temporary caches in `parent` whose users have all been killed are removed first.
        """
        if not isinstance(settings, Settings):
            raise TypeError(f"settings must be a Settings, not {type(settings).__name__}")
        _check_arguments(settings, evictor, clock)
        try:
            with working():
                directories.remove_abandoned(Path(parent))
            path = Path(tempfile.mkdtemp(prefix=directories.TEMPORARY_PREFIX, dir=parent))
        except OSError as error:
            raise OpenError(f"cannot create a cache in {parent}: {error.strerror}") from None
        cache = cls.__new__(cls)
        try:
            cache._open(path, settings, evictor, clock, Purpose.CREATE_TEMPORARY)
        except BaseException:
            directories.remove(path)
            raise
        return cache

    @classmethod
    def visit(cls, directory: str | os.PathLike[str]) -> Self:
        """Join to look. A visitor never becomes the owner, raises DamagedError where another user
        would discard the cache, and leaves an abandoned temporary cache where it is."""
        cache = cls.__new__(cls)
        cache._open(Path(directory), None, False, time.monotonic_ns, Purpose.VISIT)
        return cache

    def _open(
        self, path: Path, settings: Settings | None, evictor: bool, clock: Clock, purpose: Purpose
    ) -> None:
        self._path, self._evictor, self._clock = Path(os.path.realpath(path)), evictor, clock
        self._closed, self._joining = False, threading.Lock()
        self._member: Member | None = None
        self._candidate: Candidate | None = None
        with working():
            member = self._join(settings, purpose)
        self._settings, self._discarded = member.store.settings, member.discarded

    def _join(self, settings: Settings | None = None, purpose: Purpose = Purpose.USE) -> Member:
        self._member = member = Member(self._path, settings, self._clock, purpose)
        _joined.add(self)
        self._candidate = Candidate(member) if self._evictor else None
        return member

    def _user(self) -> Member:
        if self._closed:
            raise ClosedError(f"the cache in {self._path} is closed")
        if self._member is None:
            with self._joining:
                return self._member or self._join()
        return self._member

    @property
    def directory(self) -> Path:
        return self._path

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def discarded(self) -> str | None:
        """Why opening threw away what the directory held, if it did."""
        return self._discarded

    @property
    def is_owner(self) -> bool:
        """True for one user at a time: the one that runs the evictor."""
        return self._candidate is not None and self._candidate.is_owner

    def begin(self) -> Transaction:
        """Take a snapshot. A receiver does so after it gets the references that it will read."""
        with working():
            return Transaction(self._user())

    def release(self, lease: str) -> None:
        """End the leases that this user's commits took under that name, if any remain."""
        if is_working():
            _defer(lambda: self.release(lease))
            return
        with working():
            self._user().release(lease)

    def reset(self) -> int:
        """Start a new generation, and return its number. Only leased items remain readable."""
        with working():
            return self._user().store.reset()

    def evict(self) -> int:
        """Run one round of the evictor here and now. Returns how many items it deleted."""
        with working():
            return run_round(self._user(), sweeps=True, evicts=True)

    def _churn(self) -> bool:
        """For the conformance suite, which needs a way to use up free pages."""
        with working():
            return self._user().store.churn(self._clock)

    def statistics(self) -> inspection.Statistics:
        with working():
            return inspection.statistics(self._user())

    def verify(self) -> list[str]:
        """What is wrong with the items, chunks, order, leases and totals: nothing, if intact."""
        with working():
            return inspection.problems(self._user())

    def close(self) -> None:
        """End this user's transactions. Its leases last the grace period, as if it had died."""
        if is_working():
            _defer(self.close)
            return
        with others_paused():
            if self._closed:
                return
            self._closed = True
            if member := self._member:
                member.store.close_snapshots(member.holder)
        if self._candidate:
            self._candidate.stop()
        with working():
            _joined.discard(self)
            self._member = self._candidate = None
            if member:
                member.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self._path, self._evictor, self._clock)

    def __repr__(self) -> str:
        return f"SharedCache({str(self._path)!r})"


def _defer(call: Callable[[], None]) -> None:
    """Leave a call to another thread, which can wait for the one that this has interrupted."""

    def run() -> None:
        with suppress(ClosedError):
            call()

    threading.Thread(target=run, name="cachelaw-deferred", daemon=False).start()


def _unpickle(kind: type[SharedCache], path: Path, evictor: bool, clock: Clock) -> SharedCache:
    """A pool's worker gets a copy with each task, and nobody closes those."""
    with working(), _unpickling:
        cache = _unpickled.get((path, evictor))
        if cache is None or cache not in _joined or cache._closed or cache._clock != clock:
            cache = _unpickled[path, evictor] = kind(path, evictor=evictor, clock=clock)
        return cache


def _check_arguments(settings: object, evictor: bool, clock: Clock) -> None:
    if settings is not None and not isinstance(settings, Settings):
        raise TypeError(f"settings must be a Settings, not {type(settings).__name__}")
    if type(clock()) is not int:
        raise TypeError("the clock must give nanoseconds as an int")
    if evictor and clock is not time.monotonic_ns:
        raise ValueError("the evictor process cannot share your clock; pass evictor=False")


def _abandon_all() -> None:
    """A forked child lets go of all that is its parent's, and joins again when it needs to."""
    while _joined:
        cache = _joined.pop()
        if cache._candidate:
            cache._candidate.abandon()
        if cache._member:
            cache._member.locks.close()
        cache._member = cache._candidate = None
    abandon_stores()


def _close_all() -> None:
    for cache in list(_joined):
        cache.close()


os.register_at_fork(after_in_child=_abandon_all)
atexit.register(_close_all)
