"""The arena: one mapped file beside LMDB, for payloads that are copied outside the write lock.

LMDB alone says what lies where (see `space`). The file adds only *pins*: shared locks on the bytes
of a reservation or a view, which no writer gives out. The kernel drops a pin when its holder dies.
"""

import ctypes
import mmap
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from fcntl import F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_UNLCK, F_WRLCK, fcntl
from pathlib import Path

import numpy as np

from cachelaw_impl.shared.control import allocate
from cachelaw_impl.shared.datafile import ARENA_FILE, DataFile
from cachelaw_impl.shared.errors import DamagedError
from cachelaw_impl.shared.layout import Extents
from cachelaw_impl.shared.locks import FLOCK

MAX_VIEW_EXTENTS = 64
"""Each is a mapping, of which a process may have only so many."""
_REGION_BITS = 20
_LONG_COPY_BYTES = 2**20
_MAP_FIXED, _MADV_POPULATE_READ = 0x10, 22

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long


class Arena:
    def __init__(self, directory: Path, length: int, identity: int, *, create: bool) -> None:
        """The file has one more page than `length`, for its mark."""
        self.length, path = length, directory / ARENA_FILE
        self.file = DataFile(path, length + mmap.PAGESIZE, identity, create=create)
        with ExitStack() as undo:
            undo.callback(self.file.close)
            if not create:
                self.file.require_ours()
            allocate(path, length + mmap.PAGESIZE)
            if create:
                self.file.mark()
            self._map = mmap.mmap(self.file.descriptor, length)
            # A lock is invisible through its own descriptor, so reservations have another.
            self._reservations = self._reopen()
            undo.pop_all()
        self._bytes = memoryview(self._map)
        self._entered = bytearray((length >> _REGION_BITS) + 1)

    def _reopen(self) -> int:
        return os.open(f"/proc/self/fd/{self.file.descriptor}", os.O_RDONLY)

    def pin_within(self, start: int, stop: int) -> tuple[int, int] | None:
        """Some pinned range that overlaps this one."""
        query = FLOCK.pack(F_WRLCK, 0, start, stop - start, 0)
        kind, _, first, length, _ = FLOCK.unpack(fcntl(self.file.descriptor, F_OFD_GETLK, query))
        if kind == F_UNLCK:
            return None
        return first, first + length if length else self.length

    def pin(self, extents: Extents) -> None:
        _lock(self._reservations, F_RDLCK, extents)

    def unpin(self, extents: Extents) -> None:
        _lock(self._reservations, F_UNLCK, extents)

    def write(self, extents: Extents, pieces: Iterable[memoryview]) -> None:
        """Lay the pieces end to end."""
        at = stop = taken = 0
        for piece in pieces:
            while len(piece) > stop - at:
                if stop > at:
                    copy(self._bytes[at:stop], piece[: stop - at])
                piece, (at, stop), taken = piece[stop - at :], extents[taken], taken + 1
                if self._entered.find(0, at >> _REGION_BITS, (stop >> _REGION_BITS) + 1) >= 0:
                    self._enter(at >> _REGION_BITS, (stop >> _REGION_BITS) + 1)
            copy(self._bytes[at : (at := at + len(piece))], piece)

    def pieces(self, extents: Extents, start: int, length: int) -> list[memoryview]:
        """These bytes of an item, in place. They hold only while a snapshot reaches the item."""
        pieces = []
        for first, stop in extents:
            if not first < stop <= self.length or (first | stop) % mmap.PAGESIZE:
                break
            pieces.append(piece := self._bytes[first + start : stop][:length])
            if not (length := length - len(piece)):
                return pieces
            start = max(0, start - (stop - first))
        raise DamagedError("a stored item lies outside its extents, or they outside the arena")

    def view(self, extents: Extents, length: int) -> memoryview:
        """An item's first bytes, in a copy-on-write mapping that pins them while it exists.

        The pin is taken on a description of the file that only the mapping keeps open. So it ends
        exactly when the last reference to the memory does, here or in a forked child. The
        extents must have passed `pieces`.
        """
        memory = mmap.mmap(-1, length, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        descriptor = self._reopen()
        try:
            _lock(descriptor, F_RDLCK, extents)
            for first, stop in extents:
                count = min(length, stop - first)
                if count and _mmap(address, count, access, flags, descriptor, first) != address:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
                address, length = address + count, length - count
        finally:
            os.close(descriptor)
        return memoryview(memory)

    def _enter(self, first: int, stop: int) -> None:
        """Map these regions' pages in one call, at a fifth of the cost of a fault on each."""
        self._entered[first:stop] = b"\1" * (stop - first)
        with suppress(OSError):  # Before Linux 5.14.
            start, length = first << _REGION_BITS, stop - first << _REGION_BITS
            self._map.madvise(_MADV_POPULATE_READ, start, length)

    def close(self) -> None:
        """The mapping goes with the last reference to it, which a traceback may hold."""
        os.close(self._reservations)
        self.file.close()
        del self._bytes, self._map


def _lock(descriptor: int, kind: int, extents: Extents) -> None:
    for start, stop in extents:
        fcntl(descriptor, F_OFD_SETLK, FLOCK.pack(kind, 0, start, stop - start, 0))


def copy(target: memoryview, source: memoryview) -> None:
    if len(source) <= _LONG_COPY_BYTES:
        target[:] = source
    else:  # numpy lets other threads run meanwhile.
        np.frombuffer(target, np.uint8)[:] = np.frombuffer(source, np.uint8)
