"""A history drawn in plain text, so that it reads the same in a terminal and on a page."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from cachelaw.formats.notation import printable, show_fields, show_observation, show_operation
from cachelaw.reports.pictures import Cell, frames_of
from cachelaw_oracle import Finding, History, Step
from cachelaw_spec.universal import Failure

WIDTH, CELL_WIDTH, LEAST_TEXT_WIDTH = 100, 13, 44
MOST_STEPS, STEPS_AT_EACH_END = 20, 5


def draw(finding: Finding) -> str:
    history, violation = finding.history, finding.violation
    config = show_fields(history.config)
    lines = [
        *_wrap("with ", config, WIDTH),
        *(_timeline(history) if history.concurrent else _grid(history)),
        *_wrap("expected: ", violation.expected, WIDTH),
        *_wrap("observed: ", violation.observed, WIDTH),
    ]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _wrap(label: str, text: str, width: int) -> list[str]:
    indent = " " * len(label)
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=label,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def _call(number: int, step: Step, width: int) -> list[str]:
    return _wrap(f"{number:>2}. ", show_operation(step.operation), width)


def _answer(step: Step, width: int) -> list[str]:
    return _wrap("    -> ", show_observation(step.observation), width)


def _cell(cell: Cell | None) -> list[str]:
    if cell is None:
        return []
    return [*_wrap("", cell.text, CELL_WIDTH), *_wrap("", cell.note, CELL_WIDTH)]


def _grid(history: History) -> Iterator[str]:
    """A row for each step, and a column for each of the cache's places, if it shows any."""
    frames = frames_of(history)
    if isinstance(history.steps[-1].observation, Failure) and len(frames) > 1:
        frames[-1] = frames[-2]  # The call told nothing.
    places = sorted({place for frame in frames for place in frame}, key=lambda p: (len(p), p))
    rows = [[_cell(frame.get(place)) for place in places] for frame in frames]
    places = list(map(printable, places))
    widths = [
        max(len(place), *(len(line) for row in rows for line in row[column]))
        for column, place in enumerate(places)
    ]

    def rule(left: str, middle: str, right: str) -> list[str]:
        return [left + middle.join("─" * (n + 2) for n in widths) + right] if places else []

    def across(texts: Sequence[str]) -> str:
        cells = "".join(f"│ {text:<{n}} " for text, n in zip(texts, widths, strict=True))
        return cells and f"{cells}│ "

    room = max(LEAST_TEXT_WIDTH, WIDTH - len(across(places)))
    count = len(history.steps)
    skipped = range(STEPS_AT_EACH_END + 1, count - STEPS_AT_EACH_END + 1)
    if places:
        yield across(places).replace("│", " ")
    for number, (step, row) in enumerate(zip(history.steps, rows, strict=True), 1):
        text = [*_call(number, step, room), *_answer(step, room)]
        if count > MOST_STEPS and number in skipped:
            if number > skipped[0]:
                continue
            row, text = [["..."]] * len(places), [f"    ... {len(skipped)} more steps"]
        yield from rule(*("┌┬┐" if number == 1 else "├┼┤"))
        for *cells, beside in zip_longest(*row, text, fillvalue=""):
            yield across(cells) + beside
    yield from rule(*"└┴┘")


def _timeline(history: History) -> Iterator[str]:
    """Time runs down, and each call is a bar under its process."""
    calls = [(n, step, step.span) for n, step in enumerate(history.steps, 1) if step.span]
    processes = sorted({span.process for *_, span in calls})
    moments = [(span.start, span, "┬", _call(n, step, WIDTH - 20)) for n, step, span in calls]
    moments += [(span.end, span, "┴", _answer(step, WIDTH - 20)) for _, step, span in calls]
    yield "".join(f" {process:<3}" for process in processes)
    for now, own, mark, text in sorted(moments, key=lambda moment: moment[0]):
        bars = {span.process: "│" for *_, span in calls if span.start <= now < span.end}
        for index, line in enumerate(text):
            marks = bars if index else bars | {own.process: mark}
            yield "".join(f" {marks.get(process, ''):<3}" for process in processes) + line
