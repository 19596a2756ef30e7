"""Traces in columns: finding the key and the size, and reading the rows."""

import csv
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from cachelaw.simulation.lines import Line, TraceFile

SEPARATORS = ",;\t|"
KEY_NAMES = ("key", "keys", "cachekey", "id", "objid", "objectid", "blockid", "hash", "hashid")
SIZE_NAMES = ("size", "objsize", "objectsize", "valuesize", "sizebytes", "bytes", "nbytes")
# 1.000 may be a thousand. 5.60E+02 is how a spreadsheet writes 560.
_SIZE = re.compile(r"\+?([0-9]{1,18}(\.0{1,2})?|[0-9](\.[0-9]{1,17})?[eE]\+?(0?[0-9]|1[0-7]))")
_UNIT = re.compile(r"(?<![a-z])[kmgt]i?b(?![a-z])|(size|^)[kmgt]i?b|(kilo|mega|giga)byte", re.I)
_ABOUT_SIZE = re.compile(rf"size|byte|length|(?<![a-z])len(?![a-z])|{_UNIT.pattern}", re.I)
Access = tuple[int, Hashable, int]
"""A line's number, its key and its size."""


class Columns(NamedTuple):
    """The columns that the user named, or numbered from 1."""

    key: str | None = None
    size: str | None = None


class Layout(NamedTuple):
    separator: str
    key: int
    size: int | None
    header: Line | None
    width: int
    names: Sequence[str] = ()
    """As the header writes them."""

    @property
    def size_unit(self) -> str | None:
        """The name of the size column, if it says that the sizes are not bytes."""
        name = self.names[self.size] if self.names and self.size is not None else ""
        return name if _UNIT.search(name) else None


def find_layout(file: TraceFile, head: Sequence[Line], asked: Columns) -> Layout | None:
    """The layout given by the first line that can be a header, or by the columns' numbers."""
    if asked.key and asked.key.isdecimal():
        return _numbered(file, head, asked)
    for line in head:
        splits = {each: _cells(line.text, each) for each in SEPARATORS + " "}
        if not any(map(_names_a_size, splits[" "])):  # Or any title could be taken for a header.
            del splits[" "]
        for separator in sorted(splits, key=lambda each: -len(splits[each])):
            if separator == "," or len(splits[separator]) > 1:
                layout = named_layout(file, line, splits[separator], asked)
                if layout:
                    return layout._replace(separator=separator)
    return None


def named_layout(file: TraceFile, line: Line, names: list[str], asked: Columns) -> Layout | None:
    """The key and the size among a header's columns or an object's fields. None without a key."""
    plain = list(map(_plain, names))
    key = _column(file, line, plain, asked.key, KEY_NAMES, "key")
    if key is None:
        return None
    size = _column(file, line, plain, asked.size, SIZE_NAMES, "size")
    if size is None and asked.size not in (None, "none"):
        raise file.error(line.number, f"the header has no column {asked.size!r}")
    doubtful = [name for at, name in enumerate(names) if at != key and _ABOUT_SIZE.search(name)]
    if size is None and asked.size is None and doubtful:
        problem = f"{doubtful[0].strip()[:40]!r} may hold the sizes; give --size-column with that "
        raise file.error(line.number, f"{problem}name, or --size-column none to count keys")
    return Layout(",", key, size, line, len(names), [name.strip() for name in names])


def read_rows(file: TraceFile, lines: Iterable[Line], layout: Layout) -> Iterator[Access]:
    """Each row's key and size. Empty rows, and the header wherever it recurs, are passed over."""
    separator, key_at, size_at, header, width, _ = layout
    needed, (first, header_text) = max(key_at, size_at or 0) + 1, header or (0, None)
    lines = iter(lines)
    for number, text in lines:
        if number <= first or text == header_text:
            continue
        cells = _quoted(file, Line(number, text), lines, separator) if '"' in text else None
        cells = cells or _cells(text, separator)
        if len(cells) != width and not "".join(cells).strip():
            continue
        if len(cells) < needed or (len(cells) > width and "".join(cells[width:]).strip()):
            raise file.error(number, f"it has {len(cells)} columns, and should have {width}")
        if key := cells[key_at].strip():
            yield number, key, 1 if size_at is None else read_size(file, number, cells[size_at])
        elif "".join(cells).strip():
            raise file.error(number, "the key is empty")


def _cells(text: str, separator: str) -> list[str]:
    if '"' in text and len(text) < csv.field_size_limit():
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return text.split(None if separator == " " else separator)


def _quoted(file: TraceFile, line: Line, rest: Iterator[Line], separator: str) -> list[str]:
    """A row with quotes, which may go on over the next lines."""

    def texts() -> Iterator[str]:
        yield line.text.rstrip(" ")
        yield from (f"\n{each.text}" for each in rest)
        raise file.error(line.number, "a quote is never closed")

    try:
        return next(csv.reader(texts(), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise file.error(line.number, f"a quote is not closed in time: {error}") from None


def read_size(file: TraceFile, number: int, text: str) -> int:
    size = Decimal(text) if _SIZE.fullmatch(text.strip()) else 0
    if size < 1 or size % 1:
        raise file.error(number, f"the size {text[:40]!r} is not a whole number from 1 up")
    return int(size)


def _names_a_size(word: str) -> bool:
    return _plain(word) in SIZE_NAMES


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _column(
    file: TraceFile,
    line: Line,
    names: list[str],
    asked: str | None,
    usual: Sequence[str],
    what: str,
) -> int | None:
    if asked and asked.isdecimal():
        return int(asked) - 1 if 0 < int(asked) <= len(names) else None
    wanted = [_plain(asked)] if asked else [what] if what in names else usual
    found = [index for index, name in enumerate(names) if name in wanted]
    if len(found) > 1:
        numbers = " and ".join(str(index + 1) for index in found)
        problem = f"columns {numbers} could each be the {what}; choose with --{what}-column"
        raise file.error(line.number, problem)
    return found[0] if found else None


def _numbered(file: TraceFile, head: Sequence[Line], asked: Columns) -> Layout:
    """A file without a header."""
    number, text = head[0]
    separator = max(SEPARATORS, key=lambda each: len(_cells(text, each)))
    if separator not in text and len(text.split()) > 1:
        separator = " "
    names = list(map(_plain, _cells(text, separator)))
    key = _column(file, head[0], names, asked.key, (), "key")
    size = _column(file, head[0], names, asked.size, (), "size") if asked.size else None
    if key is None or (asked.size not in (None, "none") and size is None):
        raise file.error(number, f"its columns are numbered from 1 to {len(names)}")
    if names[key] in KEY_NAMES:
        return Layout(separator, key, size, head[0], len(names), _cells(text, separator))
    return Layout(separator, key, size, None, len(names))
