"""One page that needs nothing else: no script, no font and no network."""

import re
from importlib.resources import files
from typing import NamedTuple

import jinja2

from cachelaw.formats.files import FORMAT
from cachelaw.formats.notation import (
    folded,
    printable,
    show_fields,
    show_observation,
    show_operation,
)
from cachelaw.reports.faults import group_faults
from cachelaw.reports.outcomes import count_fates
from cachelaw.reports.pictures import Frame, frames_of
from cachelaw.run.results import Report, count_verdicts
from cachelaw_oracle import History, Step


class Row(NamedTuple):
    number: int
    step: Step
    actor: str
    frame: Frame
    skipped: str
    """What the steps just before this one repeat, if they are left out."""


class Sheet(NamedTuple):
    """A sequential history: a row for each step, and a column for each actor and each place."""

    actors: list[str]
    places: list[str]
    origins: list[str]
    rows: list[Row]


class Call(NamedTuple):
    number: int
    step: Step
    column: int


class Timeline(NamedTuple):
    """A concurrent history: time runs down, and each process has one or more columns."""

    columns: dict[str, range]
    rows: dict[int, int]
    """The row of each moment."""
    calls: list[Call]


def render(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers = (show_fields, show_observation, show_operation, count_verdicts, count_fates)
    environment.globals |= {each.__name__: each for each in (*helpers, sheet, timeline, named)}
    environment.filters["thousands"] = "{:,}".format
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template)
    return page.render(report=report, faults=group_faults(report.runs), format=FORMAT).lstrip()


def sheet(history: History) -> Sheet:
    frames, rows, skipped = frames_of(history), list[Row](), ""
    for number, part in folded(history):
        if isinstance(part, Step):
            actor = getattr(part.operation, "actor", "")
            rows.append(Row(number, part, actor, frames[number - 1], skipped))
        skipped = "" if isinstance(part, Step) else f"{skipped} {part}".strip()
    places = sorted({place for row in rows for place in row.frame}, key=lambda p: (len(p), p))
    origins = dict.fromkeys(row.frame[p].origin for row in rows for p in places if p in row.frame)
    actors = sorted({row.actor for row in rows}, key=lambda actor: (not actor, actor))
    return Sheet(actors, places, list(origins), rows)


def timeline(history: History) -> Timeline:
    spans = [step.span for step in history.steps if step.span]
    moments = sorted({moment for span in spans for moment in (span.start, span.end)})
    columns: dict[str, range] = {}
    calls = []
    for process in sorted({span.process for span in spans}):
        first = sum(map(len, columns.values()))
        busy_until: dict[int, int] = {}  # A killed call stays open beside those after it.
        for number, span in enumerate(spans, 1):
            if span.process == process:
                free = (column for column, end in busy_until.items() if end < span.start)
                column = next(free, first + len(busy_until))
                busy_until[column] = span.end
                calls.append(Call(number, history.steps[number - 1], column))
        columns[process] = range(first, first + len(busy_until))
    rows = {moment: row for row, moment in enumerate(moments)}
    return Timeline(columns, rows, sorted(calls, key=lambda call: call.number))


def named(kind: str, observed: str) -> list[str]:
    """The steps or blocks, such as `block 3`, that a violation speaks of."""
    return re.findall(rf"\b{kind} \d+", observed)
