"""Real processes to stop and to kill, at any moment or at each step of a call. Linux only."""

import ctypes
import itertools
import mmap
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Container, Iterator
from functools import partial
from types import FrameType
from typing import Any, NoReturn, Self

PATIENCE_SECONDS = 120.0
"""How long anything may take before it counts as a hang."""
_PR_SET_PDEATHSIG = 1
_NOTE_BYTES = 16384


class Victim:
    """A forked process that runs a program, and does not outlive the thread that made it."""

    def __init__(self, program: Callable[["Victim"], object]) -> None:
        self._note, self._reaped = mmap.mmap(-1, _NOTE_BYTES), False
        self.pid = os.fork()
        if not self.pid:
            self._run(program)

    def _run(self, program: Callable[["Victim"], object]) -> NoReturn:
        status = 1
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            program(self)
            status = 0
        except BaseException:
            self._write(traceback.format_exc())
        finally:
            os._exit(status)

    def _write(self, note: str) -> None:
        self._note[:] = note.encode(errors="replace")[-_NOTE_BYTES:].ljust(_NOTE_BYTES, b"\0")

    @property
    def note(self) -> str:
        """Where it has stopped itself, or the exception that ended it."""
        return self._note[:].rstrip(b"\0").decode(errors="replace")

    def stop_here(self, place: str = "") -> None:
        """For the program to call."""
        self._write(place)
        signal.raise_signal(signal.SIGSTOP)

    def state(self) -> str:
        """`running`, `stopped` or `finished`. Any other end raises AssertionError."""
        event = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | os.WNOHANG)
        if event is None:
            return "running"
        if event.si_code == os.CLD_STOPPED:
            return "stopped"
        if event.si_code != os.CLD_EXITED:
            raise AssertionError(f"a process died of {signal.Signals(event.si_status).name}")
        if event.si_status:
            raise AssertionError(f"a process failed:\n{self.note}")
        return "finished"

    def wait(self) -> str:
        """Its state, once it has stopped or finished."""
        until(lambda: self.state() != "running", "a process neither stopped nor finished")
        return self.state()

    def stop(self) -> None:
        os.kill(self.pid, signal.SIGSTOP)
        self.wait()

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        """`kill -9`. Once this returns, the kernel has released all that the process held."""
        if not self._reaped:
            self._reaped = True
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.kill()


def until(condition: Callable[[], object], failure: str) -> None:
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        if waited > PATIENCE_SECONDS:
            raise AssertionError(f"hang: {failure}")
        time.sleep(min(0.02, 0.001 + waited / 4))


def at_each_step(
    prepare: Callable[[], Callable[[], object]], files: Container[str], stride: int = 1
) -> Iterator[Victim]:
    """A new process for each step of a call, stopped just before it. The last has made the call.

    In each, `prepare` returns the call, which must take the same steps every time. A step is a
    move from one line of `files` to another that has not been made before, so a loop is cut in its
    first and its second turn. The caller may kill each process, or else the next turn does. A
    `stride` over 1 takes a share of the steps.
    """

    def program(step: int, victim: Victim) -> None:
        call, moves, last = prepare(), set(), ""

        def trace(frame: FrameType, event: str, _argument: object) -> Any:
            nonlocal last
            if frame.f_code.co_filename not in files:
                return None
            if event == "line":
                place = f"{frame.f_code.co_filename}:{frame.f_lineno}"
                moves.add((last, place))
                last = place
                if len(moves) > step:
                    victim.stop_here(place)
            return trace

        sys.settrace(trace)
        call()
        sys.settrace(None)
        victim.stop_here("the end")

    for step in itertools.count(0, stride):
        with Victim(partial(program, step)) as victim:
            victim.wait()
            place = victim.note
            yield victim
        if place == "the end":
            return
