"""The process that loads an engine once and forks a worker whenever a fresh one is needed.

It takes one-byte orders on a control socket. `WORK` carries a socket, and forks a worker that
speaks the wire protocol there. `RELOAD` does the same, but its worker starts Python anew and loads
the engine itself, so it has the threads that a fork lacks. The next order kills the worker, and is
answered with its exit status. `BRANCH` forks another server, controlled by the socket that it
carries. A server never runs an operation, so it cannot hang, and it ends its worker when the suite
is gone.
"""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec

from cachelaw.engines import load_adapters
from cachelaw.errors import CachelawError
from cachelaw.wire.huge_pages import collapse_heap
from cachelaw.wire.meter import SAVE_AND_DIE, Meter
from cachelaw.wire.server import Server, is_prebuilt
from cachelaw.wire.transport import BRANCH, RELOAD, WORK, Job, Loaded

_SAVING_SECONDS = 5.0


class _Engine:
    def __init__(self, job: Job) -> None:
        self._job, self._environment, self._folder = job, dict(os.environ), Path.cwd()
        # Only a thread that starts after the meter is measured.
        self._meter = Meter(job.cover) if job.cover and job.works_itself else None
        adapters = load_adapters(job.engine, job.contracts)
        self._server = Server(adapters)
        if sys.platform == "linux" and any(map(is_prebuilt, adapters)):
            collapse_heap()
        if self._meter:
            self._meter.forget()
        elif job.cover:
            job.cover.locate()

    def take_orders(self, control: socket.socket) -> None:
        tasks = {WORK: self.work, RELOAD: self._reload, BRANCH: self.take_orders}
        branches: list[int] = []
        while True:
            order, descriptors, *_ = socket.recv_fds(control, 1, 1)
            if not descriptors:
                return
            with socket.socket(fileno=descriptors[0]) as stream:
                if (child := os.fork()) == 0:
                    control.close()
                    _live(tasks[order], stream)
            if order == BRANCH:
                branches = [x for x in (*branches, child) if not os.waitpid(x, os.WNOHANG)[0]]
                continue
            try:
                ordered = control.recv(1)
            finally:
                status = self._kill(child)
            if ordered:
                _report(control, status)

    def work(self, stream: socket.socket) -> None:
        calls, replies = stream.makefile("rb"), stream.makefile("wb")
        if not self._job.cover:
            self._server.serve(calls, replies)
            return
        meter = self._meter or Meter(self._job.cover)
        signal.signal(SAVE_AND_DIE, meter.save_and_die)
        self._server.serve(calls, replies, meter.save_if_affordable)
        meter.save()

    def _reload(self, stream: socket.socket) -> None:
        stream.set_inheritable(True)
        os.chdir(self._folder)
        job = msgspec.structs.replace(self._job, works_itself=True)
        os.execve(sys.executable, job.command(stream), self._environment)

    def _kill(self, worker: int) -> int:
        """One that is measured gets a moment to save. Returns its exit status."""
        if self._job.cover:
            os.kill(worker, SAVE_AND_DIE)
            deadline = time.monotonic() + _SAVING_SECONDS
            while time.monotonic() < deadline:
                ended, status = os.waitpid(worker, os.WNOHANG)
                if ended:
                    code = os.waitstatus_to_exitcode(status)
                    return -signal.SIGKILL if code == -SAVE_AND_DIE else code
                time.sleep(0.001)
        os.kill(worker, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])


def main(descriptor: str, encoded_job: str) -> None:
    job, suite = Job.decode(encoded_job), socket.socket(fileno=int(descriptor))
    suite.set_inheritable(False)
    try:
        engine = _Engine(job)
    except CachelawError as error:
        _report(suite, Loaded(problem=str(error).encode(errors="backslashreplace").decode()))
        return
    _report(suite, Loaded(left_threads=not job.works_itself and _has_threads()))
    _live(engine.work if job.works_itself else engine.take_orders, suite)


def _has_threads() -> bool:
    """Those of compiled code too, unless it stops them for a fork, as numpy's OpenBLAS does."""
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    return max(threading.active_count(), len([*Path("/proc/self/task").glob("*")])) > 1


def _report(control: socket.socket, value: object) -> None:
    control.sendall(msgspec.json.encode(value) + b"\n")


def _live(task: Callable[[socket.socket], None], stream: socket.socket) -> NoReturn:
    """A fork must never return into its parent's code, nor wait for the engine's threads."""
    try:
        task(stream)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
