"""Checking an engine's subjects side by side, each in a fork with a fork of the loaded engine."""

import gc
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import msgspec

from cachelaw.errors import InputError, unforeseen
from cachelaw.run import parcel
from cachelaw.run.results import SubjectRun
from cachelaw.run.runner import Interrupted
from cachelaw.wire.client import LoadedSubject
from cachelaw.wire.transport import ending
from cachelaw_oracle import Tally

Check = Callable[[int, Callable[[Tally], None]], SubjectRun]
"""a subject's index, what to call after each history -> its run"""
Watch = Callable[[int, int, int], None]
"""a subject's index, its histories so far, its findings so far"""

_PROGRESS, _RUN, _BAD_INPUT = b"p", b"r", b"i"
_UNWINDING_SECONDS = 10.0


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # There is no such file, or it says "max".
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def check_all(
    subjects: Sequence[LoadedSubject], costs: Sequence[int], check: Check, watch: Watch, jobs: int
) -> Generator[tuple[int, SubjectRun], None, None]:
    """Each subject's index and run, as it ends. The dearest start first, so none is left alone.

    After an interrupt, those that were running are yielded as they are, and then it is raised.
    """
    if min(jobs, len(subjects)) <= 1:
        for index in range(len(subjects)):
            try:
                yield index, _check_here(index, check, watch)
            except Interrupted as interrupt:
                yield index, interrupt.run
                raise
        return
    waiting = sorted(range(len(subjects)), key=lambda index: (costs[index], -index))
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    context = multiprocessing.get_context("fork")
    subjects[0].transport.restart()
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                index, (ours, theirs) = waiting.pop(), context.Pipe(duplex=False)
                fork = context.Process(target=_work, args=(index, subjects[index], check, theirs))
                with theirs:
                    fork.start()
                running[ours] = index, fork
            ready = wait(list(running))
            for pipe in [each for each in running if each in ready]:
                index, process = running[pipe]
                if run := _hear(pipe, index, subjects[index], process, watch):
                    del running[pipe]
                    pipe.close()
                    process.join()
                    yield index, run
    except KeyboardInterrupt:
        for _, process in running.values():
            process.terminate()
        for pipe, (index, process) in running.items():
            while not (run := _hear(pipe, index, subjects[index], process, watch)):
                pass
            if not run.error or run.tally.findings:  # Else it had not begun.
                yield index, run
        raise
    finally:
        for pipe, (_, process) in running.items():
            process.terminate()
            pipe.close()
            process.join(_UNWINDING_SECONDS)
            process.kill()
            process.join()


def _check_here(index: int, check: Check, watch: Watch) -> SubjectRun:
    return check(index, lambda tally: watch(index, tally.histories, len(tally.findings)))


def _hear(
    pipe: Connection, index: int, loaded: LoadedSubject, process: BaseProcess, watch: Watch
) -> SubjectRun | None:
    try:
        message = pipe.recv_bytes()
    except (EOFError, OSError):
        process.join()
        return SubjectRun(loaded, error=f"its search was lost: {ending(process.exitcode or 0)}")
    kind, body = message[:1], message[1:]
    if kind == _BAD_INPUT:
        raise InputError(os.fsdecode(body))
    if kind == _RUN:
        return parcel.unpack(body)
    watch(*msgspec.json.decode(body))
    return None


def _work(index: int, loaded: LoadedSubject, check: Check, pipe: Connection) -> None:
    def send_progress(*numbers: int) -> None:
        pipe.send_bytes(_PROGRESS + msgspec.json.encode(numbers))

    # A terminal signals every fork. Each waits for the parent's word, and so unwinds only once.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTERM, _unwind)
    # The spec's immutable states are many and have no cycles. Collecting as usual costs a twelfth.
    gc.freeze()
    gc.set_threshold(50_000)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            threading.Thread(target=_end_with_parent, daemon=True).start()
            with loaded.transport.branch():
                run = _check_here(index, check, send_progress)
        except Interrupted as interrupt:
            run = interrupt.run
        except InputError as error:
            pipe.send_bytes(_BAD_INPUT + os.fsencode(str(error)))
            return
        except Exception as error:
            run = SubjectRun(loaded, error=unforeseen(error))
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pipe.send_bytes(_RUN + parcel.pack(run))


def _unwind(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


def _end_with_parent() -> None:
    # A signal that this thread took would not wake the main one from a wait for the engine.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
