"""`cachelaw serve`"""

import os
import sys
from contextlib import closing

import click

from cachelaw.engines import load_adapters
from cachelaw.errors import InputError
from cachelaw.wire.server import Server


@click.command()
@click.argument("engine", default="reference")
def serve(engine: str) -> None:
    """Speak the wire protocol for ENGINE on standard input and output.

    It shows what a right reply looks like, and lets `check --exec` reach a Python engine in
    another environment or container.
    """
    try:
        with os.fdopen(os.dup(1), "wb") as replies:
            os.dup2(2, 1)  # What the engine prints must not pass for a reply.
            with closing(Server(load_adapters(engine))) as server:
                server.serve(sys.stdin.buffer, replies)
    except BrokenPipeError:
        return  # Nobody waits for a reply any more.
    except OSError as error:
        raise InputError(f"cannot use standard input and output: {error.strerror}") from None
