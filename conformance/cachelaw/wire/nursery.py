"""The process that loads an engine once and forks a worker whenever a fresh one is needed.

It takes orders on a control socket. An order that carries a socket forks a worker, which speaks
the wire protocol there. One without kills the worker, and is answered with its exit status. The
nursery never runs an operation, so it cannot hang, and it ends the worker when the suite is gone.
"""

import os
import signal
import socket
import sys
import traceback
from typing import NoReturn

import msgspec

from cachelaw.engines import load_adapters
from cachelaw.errors import CachelawError
from cachelaw.wire.server import Server


def main(control_descriptor: str, engine: str, *contracts: str) -> None:
    control = socket.socket(fileno=int(control_descriptor))
    control.set_inheritable(False)

    def report(value: object) -> None:
        control.sendall(msgspec.json.encode(value) + b"\n")

    try:
        server = Server(load_adapters(engine, contracts))
    except CachelawError as error:
        report(str(error))
        return
    report(None)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as stream:
            if (worker := os.fork()) == 0:
                control.close()
                _work(server, stream)
        try:
            ordered = control.recv(1)
        finally:
            os.kill(worker, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
        if ordered:
            report(status)


def _work(server: Server, stream: socket.socket) -> NoReturn:
    try:
        for line in stream.makefile("rb"):
            stream.sendall(server.answer(line) + b"\n")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
