"""Carrying lines to a program in any language, over its standard input and output."""

import os
import selectors
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass

from cachelaw.errors import EngineError, InputError
from cachelaw.wire.messages import MAX_LINE_BYTES
from cachelaw.wire.transport import Threads, ending, last_words
from cachelaw_spec.universal import Crashed, Hung

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Program:
    """A command, split into words as a shell would. No shell runs it."""

    command: str

    def __post_init__(self) -> None:
        try:
            words = shlex.split(self.command)
        except ValueError as error:
            raise InputError(f"cannot read the command {self.command!r}: {error}") from None
        if not words:
            raise InputError("the command is empty")

    def __str__(self) -> str:
        return self.command


def quote(line: bytes | bytearray) -> str:
    text = line[:200].decode(errors="backslashreplace").rstrip("\r\n")
    return f"`{text}{'...' if len(line) > 200 else ''}`" if text else "an empty line"


class Executed:
    """The program is started when it is first needed, and again after a restart."""

    def __init__(self, program: Program) -> None:
        self._words = shlex.split(program.command)
        self._run: _Run | None = None
        self.threads = Threads()

    def exchange(self, line: bytes, seconds: float) -> bytes | Crashed | Hung:
        self._run = self._run or _Run(self._words)
        reply = None
        try:
            reply = self._run.exchange(line, seconds)
            return reply
        finally:
            if not isinstance(reply, bytes):
                self.restart()

    def restart(self) -> None:
        if self._run:
            self._run.end()
        self._run = None

    def branch(self) -> AbstractContextManager[object]:
        return closing(self)

    def another(self) -> "Executed":
        return Executed(Program(shlex.join(self._words)))

    close = restart


class _Run:
    """One life of the program. No pipe is ever waited on without a deadline."""

    def __init__(self, words: list[str]) -> None:
        with ExitStack() as resources:
            scratch = resources.enter_context(
                tempfile.TemporaryDirectory(prefix="cachelaw-", ignore_cleanup_errors=True)
            )
            pipe, environment = subprocess.PIPE, {**os.environ, "TMPDIR": scratch}
            try:
                process = subprocess.Popen(
                    words, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, process_group=0
                )
            except OSError as error:
                raise EngineError(f"{words[0]!r} cannot be started: {error.strerror}") from None
            self._process = resources.enter_context(process)
            resources.callback(self._kill)
            assert process.stdin and process.stdout and process.stderr  # noqa: PT018
            self._input, self._output = process.stdin.fileno(), process.stdout.fileno()
            self._errors = process.stderr.fileno()
            self._selector = resources.enter_context(selectors.DefaultSelector())
            for descriptor in (self._input, self._output, self._errors):
                os.set_blocking(descriptor, False)
            for descriptor in (self._output, self._errors):
                self._selector.register(descriptor, selectors.EVENT_READ)
            self._said = b""
            self.end = resources.pop_all().close

    def exchange(self, line: bytes, seconds: float) -> bytes | Crashed | Hung:
        deadline, reply = time.monotonic() + seconds, bytearray()
        with suppress(BlockingIOError):
            if unasked := os.read(self._output, 65536):
                raise _more_than_one_line(unasked)
        unsent = self._send(line + b"\n")
        while (left := deadline - time.monotonic()) > 0:
            # Its children may keep the pipes open, so its death need not show on them.
            dead = self._process.poll() is not None
            events = self._selector.select(
                0 if dead else min(left, 1e-3 if unsent else _POLL_SECONDS)
            )
            ready = {key.fd for key, _ in events}
            if self._errors in ready:
                self._hear_errors()
            if self._output in ready:
                piece = os.read(self._output, 65536)
                if not piece:
                    return self._lost(deadline)
                reply += piece
                if b"\n" in piece:
                    return _only_line(reply)
                if len(reply) > MAX_LINE_BYTES:
                    limit = f"{MAX_LINE_BYTES >> 20} MiB"
                    raise EngineError(f"it wrote over {limit} with no line end: {quote(reply)}")
            elif dead:
                return self._lost(deadline)
            unsent = unsent and self._send(unsent)
        if reply:
            raise EngineError(f"it wrote {quote(reply)}, and then no line end in {seconds:g} s")
        return Hung()

    def _send(self, data: bytes) -> bytes:
        """Returns what the pipe had no room for."""
        try:
            return data[os.write(self._input, data) :]
        except BlockingIOError:
            return data
        except BrokenPipeError:  # Its end shows on the other pipe.
            return b""

    def _hear_errors(self) -> None:
        """Standard error is drained, so that it never blocks, and only its end is kept."""
        with suppress(BlockingIOError):
            if piece := os.read(self._errors, 65536):
                self._said = (self._said + piece)[-300:]
            elif self._errors in self._selector.get_map():
                self._selector.unregister(self._errors)

    def _lost(self, deadline: float) -> Crashed:
        try:
            how = ending(self._process.wait(max(deadline - time.monotonic(), _POLL_SECONDS)))
        except subprocess.TimeoutExpired:
            how = "the process closed its standard output"
        self._hear_errors()
        return Crashed(how + last_words(self._said))

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()  # It may have left its group.


def _only_line(data: bytearray) -> bytes:
    line, _, rest = data.partition(b"\n")
    if rest and line.lstrip().startswith(b"{") and line.rstrip().endswith(b"}"):
        raise _more_than_one_line(rest)
    return bytes(line)  # If it is no object, it is the line to complain of.


def _more_than_one_line(extra: bytes | bytearray) -> EngineError:
    first = quote(extra.partition(b"\n")[0])
    return EngineError(f"it wrote {first} unasked; a call gets one line, and logs go to stderr")
