"""The records of a JSON trace, one at a time: JSON lines, or the members of one array."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import msgspec

from cachelaw.simulation.lines import MARKS, PIECE_CHARACTERS, TraceFile

MAX_RECORD_CHARACTERS = 32 * 2**20
Kind = TypeVar("Kind")
_SPACE = re.compile(rf"[\s{MARKS}]*")
_DECODER = json.JSONDecoder()


class Record(NamedTuple):
    line: int
    """Where it begins."""
    value: Any


def read_records(file: TraceFile) -> Iterator[Record]:
    """A file that opens with an array of numbers, such as token ids, has such arrays as records."""
    cursor = _Cursor(file)
    if not re.match(rf"[\s{MARKS}]*\[\s*[\[\]{{]", file.head):
        while cursor.peek():
            yield cursor.record()
        return
    while cursor.take("["):
        while cursor.peek() not in ("]", ""):
            yield cursor.record()
            if not cursor.take(","):
                break
        if not cursor.take("]"):
            raise file.error(cursor.line, "the array is cut short, or lacks a comma")
    if cursor.peek():
        raise file.error(cursor.line, "there is more after the end of the array")


def convert(file: TraceFile, record: Record, kind: type[Kind], what: str) -> Kind:
    """Fields that `kind` does not name are passed over, and 1500.0 is a whole number."""
    try:
        return msgspec.convert(record.value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise file.error(record.line, f"not {what}: {error}") from None


class _Cursor:
    """A place in the file. Only the text from there to the end of the next record is held."""

    def __init__(self, file: TraceFile) -> None:
        self._file, self._pieces = file, file.pieces()
        self._text, self._at, self.line = "", 0, 1

    def peek(self) -> str:
        """The next character that is not a space, or none at the end."""
        while space := _SPACE.match(self._text, self._at):
            self._move_to(space.end())
            if self._at < len(self._text) or not self._read_on():
                break
        return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def record(self) -> Record:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # No token spans lines, so more text can only mend an error in the last line.
                if self._text.find("\n", error.pos) >= 0 or not self._read_on():
                    problem = f"not one whole JSON object: {error.msg.removesuffix(' at')}"
                    raise self._file.error(self.line, problem) from None
            except (RecursionError, ValueError):
                problem = "it is nested too deeply, or has a number of thousands of digits"
                raise self._file.error(self.line, problem) from None
            else:
                record = Record(self.line, value)
                self._move_to(end)
                return record

    def _move_to(self, place: int) -> None:
        self.line += self._text.count("\n", self._at, place)
        self._at = place

    def _read_on(self) -> bool:
        """Double what is held, so that a long record is not parsed many times."""
        held = self._text[self._at :]
        if len(held) > MAX_RECORD_CHARACTERS:
            problem = f"the record has over {MAX_RECORD_CHARACTERS:,} characters"
            raise self._file.error(self.line, problem)
        count = min(len(held), MAX_RECORD_CHARACTERS - len(held)) // PIECE_CHARACTERS + 1
        more = "".join(islice(self._pieces, count))
        self._text, self._at = held + more, 0
        return bool(more)
