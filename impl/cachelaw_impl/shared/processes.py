"""Finding who holds a cache up, through /proc, which waits for no lock of the cache's."""

import os
from contextlib import suppress
from pathlib import Path

from cachelaw_impl.shared.directory import LOCKS_FILE


def is_alive(pid: int) -> bool:
    return _state(pid) not in (b"Z", b"X")


def stopped_users(directory: str | os.PathLike[str]) -> list[int]:
    """The processes that have the cache open, and are stopped by a signal or a debugger."""
    locks = Path(os.path.realpath(directory), LOCKS_FILE)
    pids = sorted(int(entry.name) for entry in Path("/proc").glob("[0-9]*"))
    return [pid for pid in pids if _state(pid) in (b"T", b"t") and _has_open(pid, locks)]


def _state(pid: int) -> bytes:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1]
    except OSError:
        return b"X"


def _has_open(pid: int, file: Path) -> bool:
    with suppress(OSError):
        return any(link.readlink() == file for link in Path(f"/proc/{pid}/fd").iterdir())
    return False
