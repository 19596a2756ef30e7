"""The lines of a trace file, read as a stream, whatever its compression and encoding."""

import codecs
import gzip
import io
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cachelaw.errors import InputError

MAX_LINE_CHARACTERS = 4 * 2**20
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"PAR1\x15": "a Parquet file",
}


class Line(NamedTuple):
    number: int
    text: str


class TraceFile:
    """An open trace. Iterating gives the lines that are not blank, without their line ends."""

    def __init__(self, name: str, raw: Any) -> None:
        self.name, self._raw = name, raw
        status = os.fstat(raw.fileno())
        self.total_bytes = status.st_size if stat.S_ISREG(status.st_mode) else None
        """None for a pipe."""

    @property
    def bytes_read(self) -> int:
        return 0 if self.total_bytes is None else int(self._raw.tell())

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {problem}")

    def __iter__(self) -> Iterator[Line]:
        number = 0
        try:
            self._text = self._decoded()  # Kept, since dropping it would close the file.
            while text := self._text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(text) > MAX_LINE_CHARACTERS:
                    raise self.error(number, f"it has over {MAX_LINE_CHARACTERS:,} characters")
                if "\0" in text:
                    raise self.error(number, "it is binary, not text")
                if (text := text.strip("\ufeff\n\x1a")) and not text.isspace():
                    yield Line(number, text)
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            problem = f"{self.name} is damaged or cut short after line {number}: {error}"
            raise InputError(problem) from None

    def _decoded(self) -> io.TextIOWrapper:
        stream = self._raw
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        head = stream.peek(8)[:8]
        for magic, what in _NOT_TEXT.items():
            if head.startswith(magic):
                raise InputError(f"{self.name} is {what}; give it as text, plain or gzipped")
        encoding = next((name for mark, name in _ENCODINGS.items() if head.startswith(mark)), None)
        if encoding is None and head.count(0) == len(head) // 2 > 0:  # UTF-16 without its mark.
            encoding = "utf-16-le" if head[0] else "utf-16-be"
        # Keys only have to stay distinct, so text in a one-byte encoding can be taken as it is.
        errors = "strict" if encoding else "surrogateescape"
        return io.TextIOWrapper(stream, encoding or "utf-8-sig", errors)


@contextmanager
def open_trace(path: Path) -> Iterator[TraceFile]:
    """The path `-` is standard input."""
    if str(path) == "-":
        yield TraceFile("standard input", sys.stdin.buffer)
        return
    with ExitStack() as stack:
        try:
            raw = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        yield TraceFile(str(path), raw)
