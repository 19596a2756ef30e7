"""The text of a trace file, read as a stream, whatever its compression and encoding."""

import io
import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cachelaw.errors import InputError

MAX_LINE_CHARACTERS = 4 * 2**20
PIECE_CHARACTERS = 2**13
MARKS = "\ufeff\x1a"
"""What joining files leaves between their lines."""


class Line(NamedTuple):
    number: int
    text: str


class TraceFile:
    """An open trace, to be read once. Iterating gives the lines that are not blank."""

    def __init__(self, name: str, raw: Any) -> None:
        import xopen  # An engine's environment needs it only to read a trace.

        self.name, self._raw = name, raw
        status = os.fstat(raw.fileno())
        self.total_bytes = status.st_size if stat.S_ISREG(status.st_mode) else None
        """None for a pipe."""
        self._lines_read = 0
        with self._reading():
            data: Any = xopen.xopen(raw, "rb", threads=0)
            # Keys only have to stay distinct, so bytes that are not UTF-8 are taken as they are.
            self._text = io.TextIOWrapper(
                data, json.detect_encoding(data.peek(4)), "surrogateescape"
            )
        self.head = self._read()
        """The first piece, from which the format can be told."""

    @property
    def bytes_read(self) -> int:
        return 0 if self.total_bytes is None else int(self._raw.tell())

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def pieces(self) -> Iterator[str]:
        yield self.head
        yield from iter(self._read, "")

    def __iter__(self) -> Iterator[Line]:
        number, rest = 0, ""
        for piece in self.pieces():
            *whole, rest = texts = (rest + piece).split("\n")
            if len(texts[0]) > MAX_LINE_CHARACTERS:
                raise self.error(number + 1, f"it has over {MAX_LINE_CHARACTERS:,} characters")
            yield from _not_blank(whole, number + 1)
            number += len(whole)
        yield from _not_blank([rest], number + 1)

    def _read(self) -> str:
        with self._reading():
            piece = self._text.read(PIECE_CHARACTERS)
        if "\0" in piece:
            line = self._lines_read + piece.count("\n", 0, piece.index("\0")) + 1
            problem = "it is binary, not text; export a workbook, a zip archive or Parquet as text"
            raise self.error(line, problem)
        self._lines_read += piece.count("\n")
        return piece

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:  # Each kind of compression has errors of its own.
            place = f"after line {self._lines_read}"
            raise InputError(f"{self.name} is damaged or cut short {place}: {error}") from None


def _not_blank(texts: list[str], first: int) -> Iterator[Line]:
    for number, text in enumerate(texts, first):
        if (text := text.strip(MARKS)) and not text.isspace():
            yield Line(number, text)


@contextmanager
def open_trace(path: Path) -> Iterator[TraceFile]:
    """The path `-` is standard input."""
    if str(path) == "-":
        yield TraceFile("standard input", sys.stdin.buffer)
        return
    with ExitStack() as stack:
        try:
            named = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        # Without its name, so that the content tells the compression.
        yield TraceFile(str(path), stack.enter_context(open(named.fileno(), "rb", closefd=False)))
