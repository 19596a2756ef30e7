"""`cachelaw check`"""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import get_args

import click

from cachelaw import options, terminal
from cachelaw.engines import check_name
from cachelaw.errors import EngineError, InputError
from cachelaw.files import check_writable, write_text
from cachelaw.histories import save_finding
from cachelaw.known import Deviation, add_known, load_known
from cachelaw.report import Report, SubjectRun
from cachelaw.runner import check_subject
from cachelaw.wire.client import DEFAULT_TIMEOUT_SECONDS, LoadedSubject, connect
from cachelaw_oracle.generator import Effort, generator_for
from cachelaw_spec import contracts

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("engines", nargs=-1, metavar="[ENGINE]...")
@click.option(
    "--contract",
    "wanted",
    multiple=True,
    type=click.Choice(list(contracts()), case_sensitive=False),
    help="Check only this contract. May be repeated.",
)
@click.option("--seed", default=0, show_default=True, help="The same seed repeats a run.")
@click.option(
    "--effort",
    type=click.Choice(get_args(Effort), case_sensitive=False),
    default="standard",
    show_default=True,
    help="Quick runs a tenth of the standard histories, and deep twenty times as many.",
)
@click.option("--known", type=FILE, metavar="FILE", help="Accept the deviations in this TOML file.")
@click.option("--write-known", type=FILE, metavar="FILE", help="Add the findings to such a file.")
@click.option("--json", "json_path", type=FILE, metavar="FILE", help="Write the report as JSON.")
@click.option(
    "--save",
    type=FILE,
    default="cachelaw-findings",
    show_default=True,
    metavar="DIR",
    help="Where the history of each finding is saved.",
)
@options.timeout
@options.in_process
def check(
    engines: tuple[str, ...],
    wanted: tuple[str, ...],
    seed: int,
    effort: Effort,
    known: Path | None,
    write_known: Path | None,
    json_path: Path | None,
    save: Path,
    timeout_seconds: float,
    in_process: bool,
) -> None:
    """Test engines against the laws.

    ENGINE is a bundled name (see `cachelaw doctor`), or your own adapter as `module:object` or
    `file.py:object`. The default is `reference`, cachelaw's own caches.
    """
    engines = tuple(dict.fromkeys(engines or ["reference"]))
    for engine in engines:
        check_name(engine)
    _check_outputs(json_path, known, write_known)
    deviations = load_known(known) if known else []

    report = Report(seed, effort)
    for engine in engines:
        try:
            with connect(
                engine, wanted, in_process=in_process, timeout_seconds=timeout_seconds
            ) as subjects:
                for loaded in subjects:
                    peers = sum(s.subject.contract is loaded.subject.contract for s in subjects)
                    report.runs.append(_run(loaded, peers, report, deviations))
                    _show(report.runs[-1], seed, save, _replay_arguments(engine, timeout_seconds))
        except EngineError as error:
            report.unloaded[engine] = str(error)
            terminal.say(f"error: cannot load {engine}: {error}", "red", stderr=True)
    checked = {run.loaded.subject.contract.name for run in report.runs}
    missed = " or ".join(sorted(set(wanted) - checked)) or ("" if checked else "any contract")
    if missed and not report.unloaded:
        report.unloaded |= dict.fromkeys(engines, f"no adapter for {missed}")
        terminal.say(
            f"error: no adapter for {missed} in {' or '.join(engines)}", "red", stderr=True
        )
    if unused := sum(
        not any(each.covers(run.loaded) for run in report.runs) for each in deviations
    ):
        terminal.say(f"{known}: {unused} of its entries are for other subjects or versions.")

    terminal.show_summary(report)
    if json_path:
        write_text(json_path, json.dumps(report.to_json(), indent=1) + "\n")
    if write_known:
        found = [(run.loaded, each) for run in report.runs for each in run.tally.findings.values()]
        added = add_known(write_known, [pair for pair in found if pair[1].repeats])
        terminal.say(f"{write_known}: {added} added. Give each new entry its reason and link.")
    sys.exit(report.exit_status)


def _check_outputs(json_path: Path | None, known: Path | None, write_known: Path | None) -> None:
    """Refuse before a long run what would go wrong after it."""
    for path in filter(None, (json_path, write_known)):
        check_writable(path)
    if json_path and json_path.resolve() in [p.resolve() for p in (known, write_known) if p]:
        raise InputError(f"the report would overwrite the known deviations in {json_path}")
    if write_known and write_known.exists():
        load_known(write_known)


def _replay_arguments(engine: str, timeout_seconds: float) -> list[str]:
    usual = timeout_seconds == DEFAULT_TIMEOUT_SECONDS
    return [engine] if usual else [engine, "--timeout", f"{timeout_seconds:g}"]


def _program() -> list[str]:
    """How the user can start this same cachelaw again. A launcher script names itself."""
    path = os.environ.get("CACHELAW_PROGRAM", sys.argv[0])
    if path.endswith("__main__.py"):
        return [sys.executable, "-m", "cachelaw"]
    return ["cachelaw" if shutil.which("cachelaw") == path else path]


def _run(
    loaded: LoadedSubject, peers: int, report: Report, deviations: list[Deviation]
) -> SubjectRun:
    histories = generator_for(loaded.subject.contract).histories(report.effort, peers)
    with terminal.progress_bar(str(loaded), histories) as show_progress:
        return check_subject(loaded, report.seed, report.effort, deviations, show_progress, peers)


def _show(run: SubjectRun, seed: int, folder: Path, replay_arguments: list[str]) -> None:
    loaded = run.loaded
    if not run.error or run.tally.findings:
        terminal.show_run(run, seed)
    for finding in (finding for law in run.laws for finding in run.findings(law)):
        if finding.identity not in run.known:
            try:
                path = save_finding(folder, finding, loaded.engine, loaded.version, loaded.name)
                command = shlex.join([*_program(), "replay", str(path), *replay_arguments])
            except InputError as error:
                command = f"not possible: {error}. Choose a folder with --save."
            terminal.show_finding(finding, command)
    if run.error:
        terminal.say(f"error: cannot drive {loaded}: {run.error}", "red", stderr=True)
