"""Telling that the data file or the arena is still this cache's, without touching its mapping.

To touch a mapped page that has been cut off is a SIGBUS. So the cache's identity is kept in the
last bytes of the file, on a page that nothing else uses, and is read by a system call. A file that
was cut short, even if it has grown again, or was overwritten with another, no longer has it.
"""

import hashlib
import os
from pathlib import Path

import lmdb.verify

from cachelaw_impl.shared.errors import DamagedError

DATA_FILE, READERS_FILE, ARENA_FILE = "data.mdb", "lock.mdb", "cachelaw.arena"
_MARK_BYTES = 8


def require_sound_pages(directory: Path) -> None:
    """Walk the tree without LMDB, which aborts at some damaged pages. Nobody may be writing."""
    try:
        problems = lmdb.verify.verify(os.fspath(directory / DATA_FILE))  # type: ignore[no-untyped-call]
    except lmdb.verify.VerifyError as error:
        problems = [error]
    if problems:
        raise DamagedError(f"LMDB cannot read {DATA_FILE}: {problems[0]}")


def fingerprint(directory: Path, boot: int) -> int:
    """A number that changes if the file is written to or replaced, or the machine restarts."""
    status = (directory / DATA_FILE).stat()
    facts = boot, status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=7).digest()) + 1


class DataFile:
    def __init__(self, path: Path, length: int, identity: int, *, create: bool) -> None:
        if not create and (not path.is_file() or path.stat().st_size != length):
            raise DamagedError(f"{path.name} is missing or has the wrong length")
        self._name = path.name
        self._mark, self._mark_at = identity.to_bytes(_MARK_BYTES), length - _MARK_BYTES
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def mark(self) -> None:
        os.pwrite(self.descriptor, self._mark, self._mark_at)

    def backdate(self) -> None:
        """File times are coarse. After this, even a write in the same instant changes them."""
        status = os.fstat(self.descriptor)
        os.utime(self.descriptor, ns=(status.st_atime_ns, status.st_mtime_ns - 2 * 10**9))

    def require_ours(self) -> None:
        if os.pread(self.descriptor, _MARK_BYTES, self._mark_at) != self._mark:
            raise DamagedError(f"{self._name} was truncated or overwritten, or is another cache's")

    def close(self) -> None:
        os.close(self.descriptor)
