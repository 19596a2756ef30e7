"""What the terminal shows of a check. Text from engines and files is never read as markup."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import get_args

from rich.console import Console, JustifyMethod
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from cachelaw.notation import show_fields, show_observation, show_operation
from cachelaw.report import Report, SubjectRun, Verdict
from cachelaw_oracle import Finding, Step, Tally
from cachelaw_spec import Violation

_VERDICT_STYLES = {"pass": "green", "fail": "bold red", "error": "bold red"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has gone, as `head` does. The reports and the exit status are still wanted."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """Print one line unwrapped, so that a command can be copied, and with no control characters."""
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)
    _Console(stderr=stderr).print(Text(plain, style), soft_wrap=True)


def show_table(headers: tuple[str, ...], rows: list[tuple[str | Text, ...]]) -> None:
    """The last column wraps. The others are never cut."""
    table, console = Table(box=None, pad_edge=False), _Console()
    for header in headers:
        justify: JustifyMethod = "right" if header == "exercised" else "left"
        table.add_column(header, justify=justify, no_wrap=header != headers[-1], overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(cell) for cell in row))
    if not console.is_terminal:
        console.width = 200  # A log has no edge, and a row on one line can be searched for.
    console.print(table)


@contextmanager
def progress_bar(title: str, histories: int) -> Iterator[Callable[[Tally], None]]:
    """A bar on a terminal, and one line in a log."""
    console = _Console(stderr=True)
    if not console.is_terminal:
        say(f"checking {title} with {histories:,} histories", stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(title, total=histories, note="")

        def update(tally: Tally) -> None:
            note = f"{len(tally.findings)} found" if tally.findings else ""
            shrinking = tally.findings and tally.histories == histories
            progress.update(
                task, completed=tally.histories, note="shrinking" if shrinking else note
            )

        yield update


def show_run(run: SubjectRun, seed: int) -> None:
    """The table of laws, under what the subject declared."""
    loaded, tally = run.loaded, run.tally
    say(f"{loaded}: {tally.histories:,} histories, {tally.steps:,} steps, seed {seed}", "bold")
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
        verdict = Text(run.verdict(law), _VERDICT_STYLES.get(run.verdict(law), "yellow"))
        rows.append((law.name, law.level, f"{tally.exercised[law.name]:,}", verdict))
    show_table(("law", "level", "exercised", "verdict"), rows)
    if unsupported:
        say(f"unsupported: {', '.join(law.name for law in unsupported)}", "dim")
    say()
    for entry in run.known.values():
        say(f"KNOWN {entry.law}: {entry.cause}. {entry.reason} {entry.link}".rstrip(), "yellow")
    for entry in run.fixed:
        say(f"FIXED {entry.law}: {entry.cause}", "bold red")
        say(f"  {entry.history} no longer shows it. Remove the entry, or narrow its versions.")
    if tally.unrepeated:
        say(f"{tally.unrepeated} hangs or crashes did not repeat, and are not counted.", "yellow")
    if run.known or run.fixed or tally.unrepeated:
        say()


def show_step(number: int, step: Step) -> None:
    say(f"  {number:>2}. {show_operation(step.operation)}")
    say(f"        -> {show_observation(step.observation)}", "dim")


def show_violation(violation: Violation) -> None:
    advisory = violation.law.level == "advisory"
    headline = f"{'ADVICE' if advisory else 'FAIL'} {violation.law.name}: {violation.cause}"
    say(headline, "yellow" if advisory else "bold red")
    say(f"  {violation.law.claim}")


def show_difference(violation: Violation) -> None:
    say(f"  expected: {violation.expected}")
    say(f"  observed: {violation.observed}")


def show_finding(finding: Finding, replay_command: str) -> None:
    show_violation(finding.violation)
    say(f"  with {show_fields(finding.history.config)}")
    for number, step in enumerate(finding.history.steps, 1):
        show_step(number, step)
    show_difference(finding.violation)
    if not finding.repeats:
        say("  A fresh engine did not repeat this: it depends on chance or on earlier caches.")
    say(f"  replay: {replay_command}")
    say()


def show_summary(report: Report) -> None:
    if untested := report.untested_safety_laws:
        names = ", ".join(dict.fromkeys(law.name for law in untested))
        say(f"No history put these safety laws to the test: {names}.", "yellow")
    counts = [(len(report.laws_with(verdict)), verdict) for verdict in get_args(Verdict)]
    if report.runs:
        summary = ", ".join(f"{count} {verdict}" for count, verdict in counts if count)
        say(f"laws: {summary}", "bold red" if report.exit_status else "bold green")
