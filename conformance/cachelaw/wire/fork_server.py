"""The process that loads an engine once and forks a worker whenever a fresh one is needed.

It takes one-byte orders on a control socket. `WORK` carries a socket, and forks a worker that
speaks the wire protocol there. The next order kills the worker, and is answered with its exit
status. `BRANCH` forks another server, controlled by the socket that it carries. A server never
runs an operation, so it cannot hang, and it ends its worker when the suite is gone.
"""

import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

import msgspec

from cachelaw.engines import load_adapters
from cachelaw.errors import CachelawError
from cachelaw.wire.server import Server
from cachelaw.wire.transport import BRANCH


def main(control_descriptor: str, engine: str, *contracts: str) -> None:
    control = socket.socket(fileno=int(control_descriptor))
    control.set_inheritable(False)
    try:
        server = Server(load_adapters(engine, contracts))
    except CachelawError as error:
        _report(control, str(error))
        return
    _report(control, None)
    _take_orders(server, control)


def _take_orders(server: Server, control: socket.socket) -> None:
    branches: list[int] = []
    while True:
        order, descriptors, *_ = socket.recv_fds(control, 1, 1)
        if not descriptors:
            return
        with socket.socket(fileno=descriptors[0]) as stream:
            if (child := os.fork()) == 0:
                control.close()
                _live(_take_orders if order == BRANCH else _work, server, stream)
        if order == BRANCH:
            branches = [each for each in (*branches, child) if not os.waitpid(each, os.WNOHANG)[0]]
            continue
        try:
            ordered = control.recv(1)
        finally:
            os.kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if ordered:
            _report(control, status)


def _report(control: socket.socket, value: object) -> None:
    control.sendall(msgspec.json.encode(value) + b"\n")


def _work(server: Server, stream: socket.socket) -> None:
    server.serve(stream.makefile("rb"), stream.makefile("wb"))


def _live(
    job: Callable[[Server, socket.socket], None], server: Server, stream: socket.socket
) -> NoReturn:
    """A fork must never return into its parent's code."""
    try:
        job(server, stream)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
