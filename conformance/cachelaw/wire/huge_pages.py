"""A fork copies an entry for each page of its parent, so huge pages make it cheaper."""

import ctypes
from pathlib import Path

_MADV_COLLAPSE = 25
_HUGE_PAGE, _RESERVATION = 2**21, 2**30


def collapse_heap() -> None:
    """Move this process's heap into huge pages. Before Linux 6.1, it stays as it is."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, access, _offset, _device, inode, *_ = line.split()
        start, end = (int(each, 16) for each in addresses.split(b"-"))
        if (access, inode) == (b"rw-p", b"0") and _HUGE_PAGE <= end - start < _RESERVATION:
            madvise(start, end - start, _MADV_COLLAPSE)
