"""A trace of keys in any of its three formats, as batches of accesses."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, NamedTuple

import msgspec

from cachelaw.errors import InputError
from cachelaw.simulation.columns import SEPARATORS, Columns, Layout, find_layout, read_rows
from cachelaw.simulation.lines import Line, TraceFile
from cachelaw.simulation.mooncake import read_requests

Format = Literal["mooncake", "csv", "lines"]
HEAD_LINES = 20
"""How many lines the format is told from. A header must be among them."""
BATCH_ACCESSES = 16_384


class Batch(NamedTuple):
    keys: Sequence[Hashable]
    sizes: Sequence[int]


class KeyTrace(NamedTuple):
    description: str
    """How the file was understood."""
    batches: Iterator[Batch]


class _Request(msgspec.Struct):
    hash_ids: list[int | str]


def read_keys(file: TraceFile, form: Format | None, asked: Columns) -> KeyTrace:
    rest = iter(file)
    head = list(islice(rest, HEAD_LINES))
    if not head:
        raise InputError(f"{file.name} is empty")
    lines = chain(head, rest)
    if any(asked) and form not in (None, "csv"):
        raise InputError(f"a trace in the format {form} has no columns to choose")
    form = form or ("csv" if any(asked) else "mooncake" if _is_json(head) else None)
    if form == "mooncake":
        requests = read_requests(file, lines, _Request)
        accesses = ((key, 1) for _, request in requests for key in request.hash_ids)
        return KeyTrace("Mooncake requests", _batched(accesses))
    layout = None if form == "lines" else find_layout(file, head, asked)
    if form is None:
        _refuse_if_ambiguous(file, head, layout)
    if layout:
        return KeyTrace(_describe(layout), _batched(read_rows(file, lines, layout)))
    if form == "csv":
        problem = f"no header has a column {asked.key or 'key'!r}; name it with --key-column"
        raise file.error(head[0].number, problem)
    return KeyTrace("one key a line", _batched((line.text.strip(), 1) for line in lines))


def _is_json(head: Sequence[Line]) -> bool:
    return any(re.match(r'[\s\[]*\{\s*(["\']|$)', line.text) for line in head)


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
    sizes = "no sizes" if layout.size is None else f"sizes in column {layout.size + 1}"
    header = f"header on line {layout.header.number}" if layout.header else "no header"
    return f"keys in column {layout.key + 1}, {sizes}, {header}"


def _batched(accesses: Iterator[tuple[Hashable, int]]) -> Iterator[Batch]:
    while batch := list(islice(accesses, BATCH_ACCESSES)):
        yield Batch(*zip(*batch, strict=True))
