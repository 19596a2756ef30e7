"""Carrying lines to an engine: in a supervised child, or in this process for a debugger."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO, Protocol, TypeVar

import msgspec

from cachelaw.adapters.adapter import Adapter
from cachelaw.errors import EngineError
from cachelaw.wire.messages import MAX_LINE_BYTES
from cachelaw.wire.meter import Cover, Meter
from cachelaw.wire.server import Server
from cachelaw_spec.universal import Crashed, Hung

LOAD_SECONDS = 300.0
WORK, RELOAD, BRANCH, KILL = b"w", b"r", b"b", b"k"
Message = TypeVar("Message")


class Job(msgspec.Struct, frozen=True):
    """What the engine's process is started with."""

    engine: str
    contracts: tuple[str, ...]
    cover: Cover | None = None
    works_itself: bool = False
    """It answers calls on its socket, and is no fork server."""

    def command(self, stream: socket.socket) -> list[str]:
        job = json.dumps(msgspec.to_builtins(self))  # This keeps a path that is not UTF-8.
        return [sys.executable, "-m", "cachelaw.wire.fork_server", str(stream.fileno()), job]

    @staticmethod
    def decode(text: str) -> "Job":
        return msgspec.convert(json.loads(text), Job)


class Loaded(msgspec.Struct):
    """The first line from the engine's process."""

    problem: str | None = None
    left_threads: bool = False


@dataclass
class Threads:
    """What is known of the threads that an engine starts at import. A fork has none of them."""

    exist: bool = False
    needed: bool = False
    """So each worker loads the engine anew."""

    @property
    def missing(self) -> bool:
        return self.exist and not self.needed


class Transport(Protocol):
    threads: Threads

    def exchange(self, line: bytes, seconds: float) -> bytes | Crashed | Hung:
        """The reply to a call. After a crash or a hang, the next call meets a fresh engine."""

    def restart(self) -> None: ...

    def branch(self) -> AbstractContextManager[object]:
        """In a fork of the suite, made after `restart`: get an engine that no other fork uses."""

    def another(self) -> "Transport":
        """A further process of the same engine, which can run at the same time as this one."""

    def close(self) -> None: ...


class InProcess:
    def __init__(self, adapters: Sequence[Adapter], cover: Cover | None = None) -> None:
        self._server, self.threads = Server(adapters), Threads()
        if cover:
            cover.locate()
        self._meter = cover and Meter(cover)

    def exchange(self, line: bytes, seconds: float) -> bytes:
        return self._server.answer(line)

    def restart(self) -> None:
        """There is no other process to turn to."""

    def branch(self) -> AbstractContextManager[object]:
        return nullcontext()

    def another(self) -> Transport:
        raise EngineError("an engine in this process has no further processes")

    def close(self) -> None:
        if self._meter:
            self._meter.stop()
        self._server.close()


_DEFAULTS = {
    "PYTHONHASHSEED": "0",  # An engine that iterates over a set does so alike in every run.
    "OMP_NUM_THREADS": "1",  # Tensors are tiny here, and torch's threads only get in the way.
}


class Supervised:
    """See `fork_server` for the other side."""

    def __init__(self, job: Job, path: Sequence[str] = ()) -> None:
        """`path` replaces the folders that the engine is imported from."""
        self._measured = bool(job.cover)
        imports = {"PYTHONPATH": os.pathsep.join(path)} if path else {}
        self._control, theirs = socket.socketpair()
        self._stream: socket.socket | None = None
        self._output: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        self._scratch = tempfile.TemporaryDirectory(prefix="cachelaw-", ignore_cleanup_errors=True)
        with theirs:
            self._server = subprocess.Popen(
                job.command(theirs),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                # A killed engine cannot remove its temporary files, so they go where we can.
                env={**_DEFAULTS, **os.environ, **imports, "TMPDIR": self._scratch.name},
            )
        try:
            self.threads = Threads(self._await_load(self._control).left_threads)
        except BaseException:
            self.close()
            raise

    def exchange(self, line: bytes, seconds: float) -> bytes | Crashed | Hung:
        if self._stream is None:
            order = RELOAD if self.threads.needed else WORK
            self._stream, theirs = socket.socketpair()
            with theirs, suppress(OSError):  # A dead fork server shows below, as an empty reply.
                socket.send_fds(self._control, [order], [theirs.fileno()])
            if order == RELOAD:
                self._await_load(self._stream)
        try:
            self._stream.settimeout(seconds)
            self._stream.sendall(line + b"\n")
            return _read_line(self._stream, seconds)
        except TimeoutError:
            status = self._end_worker()
            # A process that the worker started may keep the socket open after its death.
            return Hung() if status == -signal.SIGKILL else Crashed(ending(status))
        except (EOFError, OSError):
            return Crashed(ending(self._end_worker()))

    def restart(self) -> None:
        if self._stream is not None:
            self._end_worker()

    @contextmanager
    def branch(self) -> Iterator[None]:
        inherited = self._control
        self._control, theirs = socket.socketpair()
        with inherited, theirs, suppress(OSError):
            socket.send_fds(inherited, [BRANCH], [theirs.fileno()])
        with closing(self._control):
            try:
                yield
            finally:
                self._let_worker_save()

    def another(self) -> Transport:
        self.restart()  # A fork server takes no orders while it has a worker.
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            socket.send_fds(self._control, [BRANCH], [theirs.fileno()])
        return _Sibling(ours, self)

    def close(self) -> None:
        if self._server.returncode is None:
            self._let_worker_save()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
        for resource in (self._stream, self._control, self._output):
            if resource is not None:
                resource.close()
        self._scratch.cleanup()

    def _let_worker_save(self) -> None:
        if self._measured:
            with suppress(EngineError):
                self.restart()

    def _end_worker(self) -> int:
        stream, self._stream = self._stream, None
        with stream or nullcontext():
            with suppress(OSError):
                self._control.sendall(KILL)
            return self._hear(self._control, int)

    def _await_load(self, stream: socket.socket) -> Loaded:
        loaded = self._hear(stream, Loaded)
        if loaded.problem:
            raise EngineError(loaded.problem)
        return loaded

    def _hear(self, stream: socket.socket, kind: type[Message]) -> Message:
        try:
            line = _read_line(stream, LOAD_SECONDS)
        except TimeoutError:
            raise EngineError(f"its process was silent for {LOAD_SECONDS:.0f} seconds") from None
        except (EOFError, OSError):
            self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 1000))
            words = last_words(self._output.read())
            raise EngineError(f"its process ended outside any operation{words}") from None
        return msgspec.json.decode(line, type=kind)


class _Sibling(Supervised):
    """A fork of a fork server. It ends, with its worker, when its control socket closes."""

    def __init__(self, control: socket.socket, parent: Supervised) -> None:
        self._control, self._stream, self._output = control, None, parent._output
        self.threads, self._measured = parent.threads, parent._measured

    def close(self) -> None:
        self._let_worker_save()
        for resource in filter(None, (self._stream, self._control)):
            resource.close()


def _read_line(stream: socket.socket, seconds: float) -> bytes:
    deadline, line = time.monotonic() + seconds, bytearray()
    while not line.endswith(b"\n"):
        stream.settimeout(max(deadline - time.monotonic(), 1e-3))
        if not (piece := stream.recv(65536)):
            raise EOFError
        line += piece
        if len(line) > MAX_LINE_BYTES:
            raise EngineError(f"a reply is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
    return bytes(line)


def last_words(output: bytes) -> str:
    last = output.decode(errors="replace").strip().rpartition("\n")[2]
    return f", and its last words were {last!r}" if last else ""


def ending(status: int) -> str:
    if status < 0:
        return f"the process died of signal {-status} ({signal.strsignal(-status)})"
    return f"the process exited with status {status}"
