"""An object in a forked process that dies with its parent, called over a pipe with msgpack."""

import ctypes
import os
import signal
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import msgspec

from cachelaw.adapters.blame import explain, raised_by_engine

_PR_SET_PDEATHSIG = 1


class Remote:
    def __init__(self, create: Callable[[], object]) -> None:
        self._pipe, theirs = Pipe()
        parent = os.getpid()
        if (pid := os.fork()) == 0:
            _serve(create, theirs, parent)
        self.pid = pid
        theirs.close()

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            self._pipe.send_bytes(msgspec.msgpack.encode([method, arguments]))
            kind, value = msgspec.msgpack.decode(self._pipe.recv_bytes())
        except (EOFError, ConnectionError):
            kind, value = "ProcessDied", f"process {self.pid} ended during {method}"
        if kind is None:
            return value
        if not kind:
            raise RuntimeError(value)
        # A type with no source file is blamed on the engine, as compiled code's is.
        raise type(kind, (Exception,), {"__module__": "remote process"})(value)

    def is_alive(self) -> bool:
        if not self._pipe.closed and os.waitpid(self.pid, os.WNOHANG) != (0, 0):
            self._pipe.close()
        return not self._pipe.closed


def _serve(create: Callable[[], object], pipe: Connection, parent: int) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        target = create()
        while os.getppid() == parent:
            method, arguments = msgspec.msgpack.decode(pipe.recv_bytes())
            try:
                reply = None, getattr(target, method)(*arguments)
            except Exception as error:
                kind = type(error).__name__ if raised_by_engine(error, target) else ""
                pipe.send_bytes(msgspec.msgpack.encode([kind, explain(error, target)]))
            else:
                pipe.send_bytes(msgspec.msgpack.encode(reply))
    finally:
        os._exit(0)
