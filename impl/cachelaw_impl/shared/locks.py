"""Who is alive, told by locks on single bytes of one file.

They are open-file-description locks: the kernel drops them however a process ends, they conflict
between two users in one process, and they do not depend on process ids.
"""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OPEN_CLOSE, USERS, OWNER, EVICTOR = range(4)
"""Opening and closing take the mutex `OPEN_CLOSE` in turn. Every user shares `USERS`."""
FIRST_HOLDER = 16
"""From here on, each user holds the byte of its own number."""
NAMESPACES, NAMESPACE_COUNT = 2**62, 2**32
"""From here on, each user shares the byte of its PID namespace."""

FLOCK = struct.Struct("hhqqi4x")


class Locks:
    def __init__(self, path: Path) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def status(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def take(self, byte: int, *, shared: bool = False) -> bool:
        """False if someone else has it."""
        try:
            self._call(fcntl.F_OFD_SETLK, fcntl.F_RDLCK if shared else fcntl.F_WRLCK, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def drop(self, byte: int) -> None:
        self._call(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, byte)

    def drop_all(self) -> None:
        """To close is not enough while a child that has just been forked has the descriptor too."""
        self._call(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)

    def held_by_another(self, byte: int, count: int = 1) -> bool:
        """Whether any of so many bytes is."""
        return self._call(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, byte, count) != fcntl.F_UNLCK

    @contextmanager
    def open_close_mutex(self) -> Iterator[None]:
        self._call(fcntl.F_OFD_SETLKW, fcntl.F_WRLCK, OPEN_CLOSE)
        try:
            yield
        finally:
            self.drop(OPEN_CLOSE)

    def close(self) -> None:
        """In a forked child, this leaves the parent's locks as they are."""
        os.close(self.descriptor)

    def _call(self, command: int, kind: int, byte: int, count: int = 1) -> int:
        request = FLOCK.pack(kind, os.SEEK_SET, byte, count, 0)
        return int(FLOCK.unpack(fcntl.fcntl(self.descriptor, command, request))[0])
