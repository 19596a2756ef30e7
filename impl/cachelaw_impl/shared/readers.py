"""Making LMDB's table of readers safe from what else the process does.

LMDB tells who is alive by POSIX locks on its lock file: a shared one on the first byte for each
user, and one on the byte of each reader's process id. A process loses them all when it closes any
descriptor of that file, as a copy of the directory does. Others would then take its snapshots for a
dead process's, or start the table anew. So the same bytes are locked again, by locks that belong to
one descriptor. LMDB's tests see those too.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

import lmdb

from cachelaw_impl.shared.datafile import READERS_FILE
from cachelaw_impl.shared.locks import Locks


def relock(environment: lmdb.Environment, directory: Path) -> Locks:
    """Call it before the first snapshot, and close the result after the environment."""
    with suppress(lmdb.ReadersFullError):
        environment.begin().abort()  # LMDB locks the process's byte once, here.
    locks = Locks(directory / READERS_FILE)
    locks.take(0, shared=True)
    fcntl.lockf(locks.descriptor, fcntl.LOCK_UN, 1, os.getpid())
    locks.take(os.getpid())
    return locks


def oldest_seen(environment: lmdb.Environment, latest: int) -> int:
    """The last write that every snapshot has seen, and that any later one will."""
    for write in environment.readers().split()[5::3]:  # After the titles: pid, thread, write.
        if write != "-":
            latest = min(latest, int(write))
    return latest


def snapshots(environment: lmdb.Environment) -> list[tuple[int, int]]:
    """For each open snapshot, oldest first, the write that it saw last and its process."""
    words = environment.readers().split()[3:]
    pairs = zip(words[2::3], words[::3], strict=False)
    return sorted((int(write), int(pid)) for write, pid in pairs if write != "-")
