"""Standard streams that may be closed, full or no longer read. None of that ends a command."""

import io
import os
import sys
from typing import Any


class Outlet(io.FileIO):
    """Drops what it cannot write, so that the reports are still made."""

    problem: OSError | None = None
    """Why something was lost. A reader that has gone, as `head` does, has lost nothing."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not isinstance(error, BrokenPipeError):
                self.problem = error
            return len(data)


def secure_streams() -> Outlet:
    """Put this process's streams behind outlets, and return that of standard output."""
    # A socket or a file of ours would otherwise get the number of a stream that is closed.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    output, errors = (Outlet(number, "w", closefd=False) for number in (1, 2))
    encoding = getattr(sys.stdout, "encoding", None)  # The locale may be plain ASCII.
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.BufferedWriter(each), encoding, "backslashreplace", line_buffering=True)
        for each in (output, errors)
    )
    return output
