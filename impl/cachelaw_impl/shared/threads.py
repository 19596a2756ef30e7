"""Keeping a fork or a close from happening while another thread is inside LMDB.

Each thread works under a lock of its own, which costs next to nothing. Whoever needs the process
to be still takes them all.
"""

import logging  # noqa: F401 - its fork handler must run after ours, so it must register first
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_local = threading.local()
_roll_lock = threading.RLock()
_roll: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_forks: list[ExitStack] = []


def working() -> "threading.RLock":
    """The lock to hold around any use of LMDB, of its buffers, or of the cache's descriptors."""
    try:
        lock: threading.RLock = _local.lock
    except AttributeError:
        with _roll_lock:
            lock = _local.lock = threading.RLock()
            _roll.add(lock)
    return lock


def is_working() -> bool:
    """True in a signal handler or a finalizer that has interrupted this thread's work."""
    return bool(working()._is_owned())  # type: ignore[attr-defined]


@contextmanager
def others_paused() -> Iterator[None]:
    """Wait until no other thread is working, and keep it so. The caller must not be working."""
    with _roll_lock, ExitStack() as stack:
        for lock in list(_roll):
            stack.enter_context(lock)
        yield


def _before_fork() -> None:
    stack = ExitStack()
    stack.enter_context(others_paused())
    _forks.append(stack)


def _after_fork() -> None:
    _forks.pop().close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
