"""The control file: the few words that must change even when LMDB has no page left to write.

A reset raises `GENERATION`, and a release is appended to a ring. The next write to LMDB catches up
with both. Each is one aligned store made under the write lock, so a killed process tears neither.
"""

import errno
import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from cachelaw_impl.shared.errors import DamagedError
from cachelaw_impl.shared.layout import LeaseId

MAX_LEASES = 65535
"""Leased commits that are not yet released. The ring can hold the release of every one."""

# The words:
IDENTITY, STATE, BOOT, CLOCK_OFFSET, HOLDERS, GENERATION, RELEASES = range(7)
STARVED_BY = 7
"""The last write seen by the snapshot behind which free pages ran out, or 0."""
RESERVE_TAKEN = 8
"""How far LMDB has gone into the reserve at the end of the data file."""
DAMAGED = 9
"""1 once a call has met damage. From then on nothing is written, and nothing is a hit."""
WRITER, WRITER_SINCE = 10, 11
"""The process that holds the write lock, or 0, and since when. Only for people to look at."""
DEPARTURES = 12
"""How many users have left in good order. Less than `HOLDERS` if one has died."""
SEAL = 13
"""The data file's fingerprint when the last user left, if none had died since it was checked."""
UNBUILT, OPEN, CLOSED = range(3)
"""The values of `STATE`."""

_RING, _SLOTS = 16, MAX_LEASES + 1
_FILE_BYTES = 8 * (_RING + 2 * _SLOTS)


def allocate(path: Path, length: int) -> None:
    """Give a file all its blocks. Storing to a mapped hole on a full disk is a SIGBUS."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        status = os.fstat(descriptor)
        if min(status.st_size, status.st_blocks * 512) < length:
            disk = os.fstatvfs(descriptor)
            # Asked for too much, some filesystems fill up before they refuse.
            if disk.f_blocks and length - status.st_blocks * 512 > disk.f_bfree * disk.f_frsize:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            os.posix_fallocate(descriptor, 0, length)
    finally:
        os.close(descriptor)


class Control:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        if not create and (not path.is_file() or path.stat().st_size != _FILE_BYTES):
            raise DamagedError(f"{path.name} is missing or has the wrong length")
        allocate(path, _FILE_BYTES)
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), _FILE_BYTES)
        self.words = memoryview(self._map).cast("q")

    def append_releases(self, leases: Iterable[LeaseId]) -> None:
        """They take effect together, at the last store."""
        count = self.words[RELEASES]
        for lease in leases:
            at = _RING + 2 * (count % _SLOTS)
            self.words[at], self.words[at + 1] = lease
            count += 1
        self.words[RELEASES] = count

    def releases(self, start: int, stop: int) -> list[LeaseId]:
        if start == stop:
            return []
        places = (_RING + 2 * (number % _SLOTS) for number in range(start, stop))
        return [(self.words[at], self.words[at + 1]) for at in places]

    def flush(self) -> None:
        self._map.flush()

    def close(self) -> None:
        self.words.release()
        self._map.close()
