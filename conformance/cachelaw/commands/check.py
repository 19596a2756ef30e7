"""`cachelaw check`"""

import json
import shlex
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
from cachelaw.wire.client import LoadedSubject, connect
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
    for path in filter(None, (json_path, write_known)):
        check_writable(path)
    if write_known and write_known.exists():
        load_known(write_known)
    deviations = load_known(known) if known else []

    report = Report(seed, effort)
    for engine in engines:
        try:
            with connect(
                engine, wanted, in_process=in_process, timeout_seconds=timeout_seconds
            ) as subjects:
                if not subjects:
                    terminal.say(f"{engine} has no adapter for {' or '.join(wanted)}", stderr=True)
                for loaded in subjects:
                    peers = sum(s.subject.contract is loaded.subject.contract for s in subjects)
                    report.runs.append(_run(loaded, peers, report, deviations))
                    _show(report.runs[-1], engine, seed, save)
        except EngineError as error:
            report.unloaded[engine] = str(error)
            terminal.say(f"error: cannot load {engine}: {error}", "red", stderr=True)
    if not report.runs and not report.unloaded:
        raise EngineError("nothing was checked")

    terminal.show_summary(report)
    if json_path:
        write_text(json_path, json.dumps(report.to_json(), indent=1) + "\n")
    if write_known:
        found = [(run.loaded, each) for run in report.runs for each in run.tally.findings.values()]
        added = add_known(write_known, [pair for pair in found if pair[1].repeats])
        terminal.say(f"{write_known}: {added} added. Give each new entry its reason and link.")
    sys.exit(report.exit_status)


def _run(
    loaded: LoadedSubject, peers: int, report: Report, deviations: list[Deviation]
) -> SubjectRun:
    histories = generator_for(loaded.subject.contract).histories(report.effort, peers)
    with terminal.progress_bar(str(loaded), histories) as show_progress:
        return check_subject(loaded, report.seed, report.effort, deviations, show_progress, peers)


def _show(run: SubjectRun, engine: str, seed: int, folder: Path) -> None:
    loaded = run.loaded
    if not run.error or run.tally.findings:
        terminal.show_run(run, seed)
    for finding in (finding for law in run.laws for finding in run.findings(law)):
        if finding.identity not in run.known:
            try:
                path = save_finding(folder, finding, loaded.engine, loaded.version, loaded.name)
                command = shlex.join(["cachelaw", "replay", str(path), engine])
            except InputError as error:
                command = f"not possible: {error}. Choose a folder with --save."
            terminal.show_finding(finding, command)
    if run.error:
        terminal.say(f"error: cannot drive {loaded}: {run.error}", "red", stderr=True)
