"""An engine that is slow to build is built once for a configuration, and forked for each history.

A *template* process builds it and never runs an operation. Its child answers the calls of one
history, on the same socket, and leaves when it is told to open again. If the child dies, the
template and the process that relays the calls end in the same way, so a crash looks like any other.

CUDA does not survive a fork. There the template runs the histories itself, for as long as the
adapter's `renew` can make the engine as good as new.
"""

import os
import select
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, Protocol

from cachelaw.adapters.devices import asked_device

_AGAIN, _CANNOT = b"again\n", b"cannot"


class Host(Protocol):
    """The server of one engine."""

    def answer(self, line: bytes) -> bytes: ...

    def renew(self) -> bool: ...


class Prebuilt:
    def __init__(self, host: Host, opening: bytes, after_call: Callable[[], None]) -> None:
        """`opening` is the call that builds the engine, and `opened` will be the reply to it."""
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        if (pid := os.fork()) == 0:
            ours.close()
            os.close(self._lifeline)
            _live(_Template(host, theirs, lifeline, after_call).run, opening)
        theirs.close()
        os.close(lifeline)
        self._template = pid
        with ours:
            self._stream = ours.makefile("rwb")
        self.opening, self.opened = opening, self._reply()

    def open_again(self) -> bool:
        """Put a new engine in place of the last. False if that takes another build."""
        return self.answer(_AGAIN) != _CANNOT

    def answer(self, line: bytes) -> bytes:
        with suppress(OSError):  # Its end shows in the reply.
            self._stream.write(line.rstrip(b"\n") + b"\n")
            self._stream.flush()
        return self._reply()

    def close(self) -> None:
        os.close(self._lifeline)
        self._stream.close()
        os.waitpid(self._template, 0)

    def _reply(self) -> bytes:
        reply = b""
        with suppress(OSError):
            reply = self._stream.readline()
        if not reply:
            _end_as(os.waitpid(self._template, 0)[1])
        return reply.rstrip(b"\n")


class _Template:
    def __init__(
        self, host: Host, stream: socket.socket, lifeline: int, after_call: Callable[[], None]
    ) -> None:
        self._host, self._lifeline, self._after_call = host, lifeline, after_call
        self._stream = stream.makefile("rwb")

    def run(self, opening: bytes) -> None:
        self._send(self._host.answer(opening))
        while True:
            if asked_device() == "cpu":
                self._fork_for_a_history()
                self._send(b"")
            else:
                self._serve_a_history()
                self._send(b"" if self._host.renew() else _CANNOT)

    def _fork_for_a_history(self) -> None:
        """The child says when it has left by itself. One that hangs is killed with the relay."""
        news, its_end = os.pipe()
        if (child := os.fork()) == 0:
            _live(self._serve_and_tell, its_end)
        os.close(its_end)
        if news not in select.select([news, self._lifeline], [], [])[0]:
            os.kill(child, signal.SIGKILL)
        has_left, status = os.read(news, 1), os.waitpid(child, 0)[1]
        os.close(news)
        if not has_left:
            _end_as(status)

    def _serve_and_tell(self, pipe: int) -> None:
        self._serve_a_history()
        os.write(pipe, b".")

    def _serve_a_history(self) -> None:
        while (line := self._stream.readline()) != _AGAIN:
            if not line:
                os._exit(0)
            reply = self._host.answer(line)
            self._after_call()
            self._send(reply)

    def _send(self, reply: bytes) -> None:
        self._stream.write(reply + b"\n")
        self._stream.flush()


def _live(task: Callable[..., None], argument: object) -> NoReturn:
    """A fork must never return into its parent's code."""
    try:
        task(argument)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _end_as(status: int) -> NoReturn:
    if (code := os.waitstatus_to_exitcode(status)) < 0:
        with suppress(OSError, ValueError):  # SIGKILL has no handler.
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)
