"""The evictor process. It deletes ahead of need, so that commits seldom have to."""

import select
import sys
import time
from contextlib import suppress
from pathlib import Path

from cachelaw_impl.shared.errors import BusyError, DamagedError, SharedCacheError
from cachelaw_impl.shared.locks import EVICTOR, OWNER
from cachelaw_impl.shared.membership import Member
from cachelaw_impl.shared.settings import Settings
from cachelaw_impl.shared.writer import Writer

_LONGEST_PAUSE_SECONDS = 15.0
_LOOK_SECONDS = 0.05
_SWEEP_SECONDS = 1.0


def pause_seconds(settings: Settings, utilization: float, held: float, deleted: bool) -> float:
    """The wait after a round that held the write lock for `held` seconds."""
    start, end = settings.evict_from, settings.max_duty_at
    if utilization < start or not deleted:
        return _LONGEST_PAUSE_SECONDS
    pressure = 1.0 if utilization >= end else (utilization - start) / (end - start)
    duty = max(1e-6, settings.max_duty * pressure * pressure)
    return min(_LONGEST_PAUSE_SECONDS, max(held, 1e-3) * (1 / duty - 1))


def run_round(member: Member, *, sweeps: bool, evicts: bool) -> int:
    """A sweep clears up after dead processes. Returns how many items were deleted."""

    def work(writer: Writer) -> int:
        if sweeps:
            writer.expire(member.is_alive)
        return writer.evict() if evicts else 0

    if sweeps:
        member.store.environment.reader_check()
    return member.store.write(member.clock, work) or 0


def main(path: str) -> None:
    """This process has one thread and never forks, so it has no need of `threads.working()`."""
    if _owner_leaves(0):
        return
    try:
        member = Member(Path(path), None, time.monotonic_ns)
    except SharedCacheError as error:
        sys.exit(0 if _owner_leaves(0) else f"cachelaw evictor: {error}")
    try:
        while not member.locks.take(EVICTOR):
            if _owner_leaves(_LOOK_SECONDS):
                return
        _serve(member)
        _outlast_owner(member)
    finally:
        member.leave()


def _serve(member: Member) -> None:
    """The pause is worked out anew at each look, so that a burst cuts it short."""
    store, settings = member.store, member.store.settings
    swept_at = evicted_at = -float("inf")
    deleted, utilization, held, wait = True, 0.0, 0.0, 0.0
    while not _owner_leaves(wait):
        if time.monotonic() - swept_at >= _SWEEP_SECONDS:
            run_round(member, sweeps=True, evicts=False)
            swept_at, deleted = time.monotonic(), True  # Items may have come of age.
        with suppress(BusyError, DamagedError):
            totals = store.totals()
            # What a reset left behind goes at full pace.
            utilization = 1 if totals.garbage_bytes else totals.live_bytes / settings.capacity_bytes
        due_in = evicted_at + pause_seconds(settings, utilization, held, deleted) - time.monotonic()
        if utilization < settings.evict_from:
            wait = _LOOK_SECONDS
        elif due_in > 0:
            wait = min(due_in, _LOOK_SECONDS)
        else:
            before_ns = store.held_ns
            deleted = run_round(member, sweeps=False, evicts=True) > 0
            evicted_at, held, wait = time.monotonic(), (store.held_ns - before_ns) / 1e9, 0


def _outlast_owner(member: Member) -> None:
    """A killed owner's pipe can close before its locks, and it would still count as a user."""
    deadline = time.monotonic() + _SWEEP_SECONDS  # By then, it is a successor that has the lock.
    while member.locks.held_by_another(OWNER) and time.monotonic() < deadline:
        time.sleep(0.005)


def _owner_leaves(within_seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], within_seconds)[0])
