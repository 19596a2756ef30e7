"""`cachelaw replay`"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from cachelaw.cli import options
from cachelaw.errors import EngineError, InputError, ThreadsLostError
from cachelaw.formats.histories import load_history
from cachelaw.formats.notation import (
    history_lines,
    show_fields,
    show_observation,
    show_operation,
    violation_lines,
)
from cachelaw.reports import terminal
from cachelaw.wire.client import LoadedSubject, connect
from cachelaw.wire.program import Program
from cachelaw_oracle import History, Step, Subject
from cachelaw_oracle.concurrency.linearizer import linearize
from cachelaw_oracle.contracts.engine import translation
from cachelaw_oracle.core.checker import begin, replay_steps
from cachelaw_spec import Violation, contracts


@click.command()
@click.argument("path", type=click.Path(path_type=Path), metavar="HISTORY")
@click.argument("name", metavar="[ENGINE]", required=False)
@options.programs
@click.option("--subject", help="The subject to use, if not the one that the history names.")
@click.option(
    "--contract",
    type=click.Choice(list(contracts()), case_sensitive=False),
    help="`engine` sends the requests of a `scheduler` history to the whole engine.",
)
@options.device
@options.timeout
@options.in_process
def replay(
    path: Path,
    name: str | None,
    programs: tuple[Program, ...],
    subject: str | None,
    contract: str | None,
    timeout_seconds: float,
    in_process: bool,
) -> None:
    """Run one saved history, step by step, and judge the answers that ENGINE gives now.

    A history of several processes cannot be run again. Its recorded answers are judged instead,
    by the traits and profile of ENGINE.
    """
    history, recorded_on = load_history(path)
    contract = contract or history.contract
    if contract != history.contract and (history.contract, contract) != ("scheduler", "engine"):
        raise InputError(f"{path} is a history of {history.contract}, and cannot run on {contract}")
    engine, *others = options.engines([name] if name else [], programs, in_process, [contract])
    if others:
        raise InputError("a history is replayed on one engine: name it or give one --exec")
    try:
        with connect(
            engine, [contract], in_process=in_process, timeout_seconds=timeout_seconds
        ) as subjects:
            if not subjects:
                raise EngineError(f"it has no adapter for {contract}")
            if contract == history.contract:
                run = _judge_again if history.concurrent else _replay
                loaded = _choose(subjects, subject, recorded_on, history)
            else:
                run, loaded = (
                    _replay_translated,
                    _most_alike(subjects, subject, recorded_on, history),
                )
            try:
                broken = run(loaded, history, path)
            except ThreadsLostError as error:
                terminal.say(f"Once more in a freshly started process, as {error}.", "yellow")
                broken = run(loaded, history, path)
    except EngineError as error:
        raise EngineError(f"cannot replay on {engine}: {error}") from None
    if not broken:
        terminal.say("No law was broken.", "bold green")
    sys.exit(1 if broken else 0)


def _choose(
    subjects: list[LoadedSubject], asked: str | None, named: str | None, history: History
) -> LoadedSubject:
    """Unless one is named, the first that can begin the history, if all such choose alike."""
    by_name = {loaded.name: loaded for loaded in subjects}
    if (asked or named) in by_name:
        return by_name[asked or named or ""]
    able = [loaded for loaded in subjects if _can_begin(loaded.subject, history)] or subjects
    profiles = {loaded.subject.profile for loaded in able} - {None}
    if asked or len(profiles) > 1:
        raise InputError(f"choose one of {', '.join(by_name)} with --subject")
    return able[0]


def _can_begin(subject: Subject, history: History) -> bool:
    state = subject.contract.start(history.config, subject.traits)
    return not any(subject.contract.why_invalid(state, first) for first in history.operations[:1])


def _most_alike(
    subjects: list[LoadedSubject], asked: str | None, named: str | None, history: History
) -> LoadedSubject:
    def distance(loaded: LoadedSubject) -> tuple[int, ...]:
        traits = loaded.subject.traits
        lacking = translation.left_out(history, traits)
        return *translation.misfit(history, traits), loaded.name != named, len(lacking)

    return _choose(subjects, asked, None, history) if asked else min(subjects, key=distance)


def _replay_translated(loaded: LoadedSubject, history: History, path: Path) -> bool:
    try:
        checker = translation.run_translated(loaded.subject, history)
    except ValueError as error:
        raise InputError(f"{path} cannot run on {loaded}: {error}") from None
    terminal.say(str(loaded), "bold")
    if lacking := translation.left_out(history, loaded.subject.traits):
        terminal.say(
            f"It has no setting {' or '.join(lacking)}, so its steps may differ.", "yellow"
        )
    terminal.show_lines(history_lines(checker.history))
    for finding in checker.findings.values():
        terminal.show_lines(violation_lines(finding.violation))
    return bool(checker.findings)


def _replay(loaded: LoadedSubject, history: History, path: Path) -> bool:
    """Whether a law that can fail a run was broken."""
    terminal.say(f"{loaded}, with {show_fields(history.config)}", "bold")
    checker = begin(loaded.subject, history.config)
    try:
        for replayed in replay_steps(loaded.subject, checker, history):
            _show(*replayed)
    except ValueError as error:
        raise InputError(f"{path}, {error}") from None
    return any(each.violation.law.level != "advisory" for each in checker.findings.values())


def _judge_again(loaded: LoadedSubject, history: History, path: Path) -> bool:
    subject = loaded.subject
    try:
        ruling = linearize(subject.contract, subject.traits, history, subject.profile)
    except ValueError as error:
        raise InputError(f"{path}, {error}") from None
    terminal.say(f"{loaded}: a record of several processes, judged but not run again", "bold")
    terminal.show_lines(history_lines(history))
    if ruling.unknown:
        raise EngineError("the verdict is unknown, for the search for a legal order gave up")
    if ruling.order:
        kind = "longest possible" if len(ruling.order) < len(history.steps) else "best"
        order = " ".join(map(str, ruling.order))
        terminal.say(f"The {kind if ruling.findings else 'legal'} order: {order}")
    for finding in ruling.findings:
        terminal.show_lines(violation_lines(finding.violation))
    return bool(ruling.findings)


def _show(
    number: int,
    recorded: Step,
    observation: Any,
    violations: Iterable[Violation],
    left_out: str | None,
) -> None:
    if left_out:
        terminal.say(
            f"  {number:>2}. {show_operation(recorded.operation)}: left out, as {left_out}"
        )
        return
    terminal.show_step(number, Step(recorded.operation, observation))
    if recorded.observation not in (None, observation):
        terminal.say(f"  recorded {show_observation(recorded.observation)}", "yellow")
    for violation in violations:
        terminal.show_lines(violation_lines(violation))
