"""Room on disk for what grows with a trace, so that memory does not."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from cachelaw.errors import InputError


@contextmanager
def scratch_database(tables: str) -> Iterator[sqlite3.Connection]:
    """A database in a file with no name, which goes when the process does, however that ends."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; {tables}")
            yield database
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot keep the trace in a temporary file: {error}; set TMPDIR to a folder with room"
        ) from None
