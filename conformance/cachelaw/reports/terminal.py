"""What the terminal shows of a check. Text from engines and files is never read as markup."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, JustifyMethod
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Table
from rich.text import Text

from cachelaw.formats.notation import (
    Line,
    printable,
    show_fields,
    step_lines,
    violation_lines,
)
from cachelaw.reports.faults import fault_lines, group_faults
from cachelaw.reports.outcomes import count_fates, error_lines, known_lines
from cachelaw.run.cover import FileCoverage
from cachelaw.run.results import STANDINGS, Report, SubjectRun, count_verdicts
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Step
from cachelaw_spec import Violation

_NUMBERS = ("exercised", "histories", "steps", "statements", "covered")
_VERDICT_STYLES = {"pass": "green", "fail": "bold red", "error": "bold red"}


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """Print one line unwrapped, so that a command can be copied, and with no control characters."""
    Console(stderr=stderr).print(Text(printable(text), style), soft_wrap=True)


def show_table(headers: tuple[str, ...], rows: list[tuple[str | Text, ...]]) -> None:
    """The last column wraps. The others are never cut."""
    table, console = Table(box=None, pad_edge=False), Console()
    for header in headers:
        justify: JustifyMethod = "right" if header in _NUMBERS else "left"
        table.add_column(header, justify=justify, no_wrap=header != headers[-1], overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    if not console.is_terminal:
        console.width = 200  # A log has no edge, and a row on one line can be searched for.
    console.print(table)


def show_lines(lines: Iterable[Line], *, stderr: bool = False) -> None:
    for line in lines:
        say(*line, stderr=stderr)


def show_step(number: int, step: Step) -> None:
    show_lines(step_lines(number, step))


def show_violation(violation: Violation) -> None:
    show_lines(list(violation_lines(violation))[:3])


def show_difference(violation: Violation) -> None:
    show_lines(list(violation_lines(violation))[3:])


@contextmanager
def progress_bars(
    title: str, subjects: Sequence[LoadedSubject], goals: Sequence[int]
) -> Iterator["_Bars"]:
    """Bars on a terminal, and one line in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        say(f"checking {title} with {sum(goals):,} histories", stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        auto_refresh=False,  # Its thread could hold a lock when the process forks.
        redirect_stdout=False,
        redirect_stderr=False,
    ) as progress:
        yield _Bars(progress, subjects, goals)


class _Bars:
    """One for each subject that is running, under one that counts the subjects."""

    def __init__(
        self, progress: Progress, subjects: Sequence[LoadedSubject], goals: Sequence[int]
    ) -> None:
        self._progress, self._subjects, self._goals = progress, subjects, goals
        self._all = progress.add_task("subjects", total=len(goals), visible=len(goals) > 1, note="")
        self._tasks: dict[int, TaskID] = {}
        self._drawn_at = 0.0

    def update(self, index: int, histories: int, findings: int) -> None:
        goal = self._goals[index]
        if index not in self._tasks:
            title = printable(str(self._subjects[index]))
            self._tasks[index] = self._progress.add_task(title, total=goal, note="")
        note = "" if not findings else "shrinking" if histories == goal else f"{findings} found"
        self._progress.update(self._tasks[index], completed=histories, note=note)
        if histories == goal or time.monotonic() > self._drawn_at + 0.2:
            self._progress.refresh()
            self._drawn_at = time.monotonic()

    def finish(self, index: int) -> None:
        if index in self._tasks:
            self._progress.remove_task(self._tasks.pop(index))
        self._progress.advance(self._all)


def show_runs(runs: Sequence[SubjectRun], seed: int, *, verbose: bool = False) -> None:
    """One engine's results: a table of laws for a lone subject, or else a row for each subject."""
    if verbose or len(runs) == 1:
        for run in (run for run in runs if not run.error or run.tally.findings):
            _show_laws(run, seed)
    elif runs:
        _show_subjects(runs, seed)
    for run in (run for run in runs if run.error):
        show_lines(error_lines(run), stderr=True)


def _show_laws(run: SubjectRun, seed: int) -> None:
    loaded, tally = run.loaded, run.tally
    say(f"{loaded}: {tally.histories:,} histories, {tally.steps:,} steps, seed {seed}", "bold")
    if (races := tally.races).histories:
        counts = f"{races.histories:,} histories, {races.calls:,} calls, {races.kills:,} kills"
        say(f"on real processes: {counts}")
    if traits := show_fields(loaded.subject.traits):
        say(f"traits: {traits}")
    if loaded.profile:
        say(f"profile: {loaded.profile}")
    for duty in run.duties:
        say(f"duty of the caller: {duty}", "yellow")
    say()
    rows: list[tuple[str | Text, ...]] = []
    unsupported = [law for law in run.laws if run.verdict(law) == "unsupported"]
    for law in (law for law in run.laws if law not in unsupported):
        verdict = Text(run.standing(law), _VERDICT_STYLES.get(run.standing(law), "yellow"))
        rows.append((law.name, law.harm, law.level, f"{tally.exercised[law.name]:,}", verdict))
    show_table(("law", "harm", "level", "exercised", "verdict"), rows)
    for waiver, laws in _waived_laws(run).items():
        say(f"{laws}: {waiver}", "yellow")
    if unsupported:
        say(f"unsupported: {', '.join(law.name for law in unsupported)}", "dim")
    say()


def _show_subjects(runs: Sequence[SubjectRun], seed: int) -> None:
    engines = dict.fromkeys(run.loaded.title for run in runs)
    say(f"{', '.join(engines)}: {len(runs)} subjects, seed {seed}", "bold")
    say()
    rows: list[tuple[str | Text, ...]] = []
    remarks: dict[str, list[str]] = {}
    for run in runs:
        contract, name = run.loaded.subject.contract.name, run.loaded.name
        laws = Text(count_verdicts([run]))
        for verdict in {*STANDINGS} - {"unsupported"}:
            laws.highlight_regex(rf"\d+ {verdict}", _VERDICT_STYLES.get(verdict, "yellow"))
        rows.append((contract, name, f"{run.tally.histories:,}", f"{run.tally.steps:,}", laws))
        texts = [f"duty of the caller: {duty}" for duty in run.duties]
        for text in (*texts, *(f"{names}: {why}" for why, names in _waived_laws(run).items())):
            remarks.setdefault(f"{text} ({contract}", []).append(name)
    show_table(("contract", "subject", "histories", "steps", "laws"), rows)
    say("--verbose shows each law.", "dim")
    say()
    notes = [f"{text}: {', '.join(names)})" for text, names in remarks.items()]
    for run in runs:
        if missed := [law.name for law in run.laws if run.verdict(law) == "unexercised"]:
            notes.append(f"unexercised on {run.loaded.name}: {', '.join(missed)}")
    for note in notes:
        say(note, "yellow")
    if notes:
        say()


def _waived_laws(run: SubjectRun) -> dict[str, str]:
    """For each reason, the names of its laws. A duty has been printed, and is not repeated."""
    laws: dict[str, list[str]] = {}
    for law in filter(run.loaded.subject.supports, run.laws):
        for waiver in run.waivers(law):
            brief = (
                waiver._replace(reason="see the duty") if waiver.reason in run.duties else waiver
            )
            laws.setdefault(str(brief), []).append(law.name)
    return {reason: ", ".join(names) for reason, names in laws.items()}


def show_findings(report: Report) -> None:
    """Each new fault once, the worst first, and then what there is to say about each subject."""
    told = [(x[0].run, [*fault_lines(x)]) for x in group_faults(report.runs) if x[0].is_new]
    for run, lines in (*told, *((run, _remarks(run)) for run in report.runs)):
        if lines and len(report.runs) > 1:
            say(f"{run.loaded}:", "bold")
        show_lines([*lines, Line("")] if lines else [])


def _remarks(run: SubjectRun) -> list[Line]:
    lines = [line for law in run.laws for line in known_lines(run, law)]
    if run.also_broken:
        lines.append(Line(f"left out by --law, and broken: {', '.join(run.also_broken)}", "yellow"))
    if count := run.tally.unrepeated:
        lines.append(
            Line(f"{count} hangs or crashes did not repeat, and are not counted.", "yellow")
        )
    if count := run.tally.races.unknown:
        text = f"unknown: the search for a legal order gave up on {count} concurrent histories."
        lines.append(Line(text, "yellow"))
    return lines


def show_coverage(files: Sequence[FileCoverage]) -> None:
    rows: list[tuple[str | Text, ...]] = []
    for each in files:
        names = ", ".join(each.never_entered.values())
        rows.append((each.file, f"{each.statements:,}", f"{each.covered:,}", names))
    show_table(("file", "statements", "covered", "never entered"), rows)
    covered, total = sum(x.covered for x in files), sum(x.statements for x in files)
    share = f"{covered / max(total, 1):.0%}"
    say(f"coverage: {covered:,} of {total:,} statements inside functions ({share})", "bold")
    say()


def show_summary(report: Report) -> None:
    if untested := report.untested_safety_laws:
        names = ", ".join(dict.fromkeys(law.name for law in untested))
        say(f"No history put these safety laws to the test: {names}.", "yellow")
    if report.interrupted:
        say("Interrupted: this is what was found so far, and it may not be shrunk.", "bold yellow")
    if report.has_baseline:
        say(f"findings against the baseline: {count_fates(report.runs)}", "bold")
    if report.runs:
        style = "bold red" if report.exit_status else "bold green"
        say(f"laws: {count_verdicts(report.runs)}", style)
