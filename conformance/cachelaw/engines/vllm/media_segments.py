"""Names for shared-memory segments that do not outlive this process, however it ends."""

import functools
import os
import secrets
import subprocess


def segment_name() -> str:
    """This process's name. A segment must be unlinked before the next takes it."""
    return _guarded_name(os.getpid())[0]


@functools.cache
def _guarded_name(_process: int) -> tuple[str, object]:
    """A segment is unlinked once its readers have it, but a kill may come just before that.

    So a shell waits for the end of a pipe from here. It has its own session, since a whole process
    group is killed together, with Python's resource tracker in it.
    """
    name = f"cachelaw-{secrets.token_hex(8)}"
    guard = subprocess.Popen(
        ["/bin/sh", "-c", 'read line; rm -f -- "$0"', f"/dev/shm/{name}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    return name, guard
