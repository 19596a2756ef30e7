"""A trace of keys in any of its formats, as batches of accesses."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

import msgspec

from cachelaw.errors import InputError
from cachelaw.simulation.columns import (
    SEPARATORS,
    Access,
    Columns,
    Layout,
    find_layout,
    named_layout,
    read_rows,
    read_size,
)
from cachelaw.simulation.lines import MARKS, Line, TraceFile
from cachelaw.simulation.records import Record, convert, read_records

Format = Literal["mooncake", "csv", "lines", "json"]
HEAD_LINES = 20
"""How many lines the format is told from. A header must be among them."""
BATCH_ACCESSES = 16_384
_JSON = re.compile(rf"""^[\s\[{MARKS}]*{{\s*(["']|$)""", re.MULTILINE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum)([: ].*)?", re.IGNORECASE)


class Batch(NamedTuple):
    keys: Sequence[Hashable]
    sizes: Sequence[int]


class KeyTrace(NamedTuple):
    description: str
    """How the file was understood."""
    batches: Iterator[Batch]
    layout: Layout | None = None


class _Request(msgspec.Struct):
    hash_ids: list[int | str]


def read_keys(file: TraceFile, form: Format | None, asked: Columns) -> KeyTrace:
    if any(asked) and form in ("mooncake", "lines"):
        raise InputError(f"a trace in the format {form} has no columns to choose")
    top = "\n".join(file.head.lstrip().split("\n", HEAD_LINES)[:HEAD_LINES])
    if form in ("mooncake", "json") or (form is None and _JSON.search(top)):
        return _of_records(file, form, asked)
    rest = iter(file)
    head = list(islice(rest, HEAD_LINES))
    if not head:
        raise InputError(f"{file.name} is empty")
    lines = chain(head, rest)
    layout = None if form == "lines" else find_layout(file, head, asked)
    if form is None and not any(asked):
        _refuse_if_ambiguous(file, head, layout)
    elif layout is None and form != "lines":
        problem = f"no header has a column {asked.key or 'key'!r}; name it with --key-column"
        raise file.error(head[0].number, problem)
    accesses: Iterator[Access] = ((number, text.strip(), 1) for number, text in lines)
    if layout:
        accesses = read_rows(file, lines, layout)
    if form is None:
        accesses = _without_a_total(file, accesses, "csv" if layout else "lines")
    if layout:
        return _of_columns(file, layout, asked, accesses, _describe(layout))
    return KeyTrace("one key a line", _batched(accesses))


def _of_records(file: TraceFile, form: Format | None, asked: Columns) -> KeyTrace:
    rest = read_records(file)
    if (first := next(rest, None)) is None:
        raise InputError(f"{file.name} is empty")
    records = chain([first], rest)
    names = list(first.value) if isinstance(first.value, dict) else []
    if form == "mooncake" or (form is None and "hash_ids" in names and not any(asked)):
        accesses = (
            (record.line, key, 1)
            for record in records
            for key in convert(file, record, _Request, "a Mooncake request").hash_ids
        )
        return KeyTrace("Mooncake requests", _batched(accesses))
    layout = named_layout(file, Line(first.line, ""), names, asked)
    if layout is None:
        problem = f"it has neither `hash_ids` nor a field {asked.key or 'key'!r}; see --key-column"
        raise file.error(first.line, problem)
    key, size = names[layout.key], None if layout.size is None else names[layout.size]
    description = f"keys in the field {key!r}, " + (f"sizes in {size!r}" if size else "no sizes")
    fields = (_of_fields(file, record, key, size) for record in records)
    return _of_columns(file, layout, asked, fields, description)


def _of_fields(file: TraceFile, record: Record, key: str, size: str | None) -> Access:
    line, fields = record
    if not isinstance(fields, dict) or type(fields.get(key)) not in (str, int, float):
        raise file.error(line, f"it has no {key!r} that is text or a number")
    if size and type(fields.get(size)) not in (str, int, float):
        raise file.error(line, f"it has no {size!r} that is a number")
    return line, fields[key], read_size(file, line, str(fields[size])) if size else 1


def _of_columns(
    file: TraceFile, layout: Layout, asked: Columns, accesses: Iterator[Access], description: str
) -> KeyTrace:
    """A column that only looks like the key, and never repeats, names rows and not objects."""
    others = layout.width - 1 - (layout.size is not None)
    if others and asked.key is None and (name := layout.names[layout.key]).casefold() != "key":
        head = list(islice(accesses, BATCH_ACCESSES))
        if len({key for _, key, _ in head}) == len(head) > 1:
            problem = f"{name!r} never repeats in {len(head):,} rows, so it may only number them"
            raise file.error(head[0][0], f"{problem}; name the key with --key-column")
        accesses = chain(head, accesses)
    return KeyTrace(description, _batched(accesses), layout)


def _without_a_total(file: TraceFile, accesses: Iterator[Access], form: Format) -> Iterator[Access]:
    last = None
    for last in accesses:
        yield last
    if last and _TOTAL.fullmatch(key := str(last[1])):
        problem = f"{key[:40]!r} looks like a row of totals; remove it, or give --format {form}"
        raise file.error(last[0], f"{problem} if it is a key")


def _refuse_if_ambiguous(file: TraceFile, head: Sequence[Line], layout: Layout | None) -> None:
    """Read as keys, a table or a title would give a plausible result that is wrong."""
    whole_lines = "or give --format lines if every line is a key"
    if layout:
        if layout.header and layout.width == 1 and layout.header != head[0]:
            problem = f"this may be a header or a key; give --format csv, {whole_lines}"
            raise file.error(layout.header.number, problem)
        return
    words = {len(line.text.split()) for line in head}
    for separator in SEPARATORS + " " * (len(words) == 1):
        split = [line for line in head if separator in line.text.strip()]
        if 2 * len(split) > len(head):
            problem = "it has columns, but no header names one `key`; give --key-column NAME or "
            raise file.error(split[0].number, f"{problem}NUMBER, {whole_lines}")
    wordy = [bool(re.search(r"^\s*#|\S\s+\S", line.text)) for line in head]
    if wordy[0] and not any(wordy[len(head) // 2 :]):
        problem = f"{head[0].text[:40]!r} looks like a title; remove it, {whole_lines}"
        raise file.error(head[0].number, problem)


def _describe(layout: Layout) -> str:
    def column(index: int) -> str:
        return f"column {index + 1}" + (f" ({layout.names[index][:40]})" if layout.names else "")

    sizes = "no sizes" if layout.size is None else f"sizes in {column(layout.size)}"
    header = f"header on line {layout.header.number}" if layout.header else "no header"
    return f"keys in {column(layout.key)}, {sizes}, {header}"


def _batched(accesses: Iterator[Access]) -> Iterator[Batch]:
    while batch := list(islice(accesses, BATCH_ACCESSES)):
        _, keys, sizes = zip(*batch, strict=True)
        yield Batch(keys, sizes)
