"""`cachelaw check`"""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import get_args

import click

from cachelaw.cli import options
from cachelaw.errors import EngineError, InputError
from cachelaw.formats.files import check_writable
from cachelaw.reports import terminal, write_reports
from cachelaw.run import parallel
from cachelaw.run.known import Deviation, add_known, load_known
from cachelaw.run.results import Report, SubjectRun
from cachelaw.run.runner import check_subject, peers
from cachelaw.run.saving import replay_arguments, save_histories
from cachelaw.wire.client import LoadedSubject, connect
from cachelaw.wire.program import Program
from cachelaw_oracle import Tally
from cachelaw_oracle.search.generator import Effort, generator_for
from cachelaw_spec import contracts

FILE = click.Path(path_type=Path)


@click.command()
@click.argument("names", nargs=-1, metavar="[ENGINE]...")
@options.programs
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
@click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    metavar="N",
    help="How many subjects are checked at once.  [default: the usable cores]",
)
@click.option("--verbose", "-v", is_flag=True, help="Show each subject's table of laws.")
@click.option("--known", type=FILE, metavar="FILE", help="Accept the deviations in this TOML file.")
@click.option("--write-known", type=FILE, metavar="FILE", help="Add the findings to such a file.")
@click.option("--json", "json_path", type=FILE, metavar="FILE", help="Write the report as JSON.")
@click.option("--junit", type=FILE, metavar="FILE", help="Write it as JUnit XML.")
@click.option("--html", type=FILE, metavar="FILE", help="Write it as a page, with pictures.")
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
    names: tuple[str, ...],
    programs: tuple[Program, ...],
    wanted: tuple[str, ...],
    seed: int,
    effort: Effort,
    jobs: int | None,
    verbose: bool,
    known: Path | None,
    write_known: Path | None,
    json_path: Path | None,
    junit: Path | None,
    html: Path | None,
    save: Path,
    timeout_seconds: float,
    in_process: bool,
) -> None:
    """Test engines against the laws.

    ENGINE is a bundled name (see `cachelaw doctor`), or your own adapter as `module:object` or
    `file.py:object`. The default is `reference`, cachelaw's own caches.
    """
    engines = options.engines(names, programs, in_process)
    outputs = {"json": json_path, "junit": junit, "html": html}
    _check_outputs([path for path in outputs.values() if path], known, write_known)
    deviations = load_known(known) if known else []
    jobs = 1 if in_process else jobs or parallel.usable_cores()

    report = Report(seed, effort)
    for engine in engines:
        runs: dict[int, SubjectRun] = {}
        try:
            with connect(
                engine, wanted, in_process=in_process, timeout_seconds=timeout_seconds
            ) as subjects:
                for index, run in _check_engine(subjects, report, deviations, jobs):
                    save_histories(run, save, replay_arguments(engine, timeout_seconds))
                    runs[index] = run
        except EngineError as error:
            report.unloaded[str(engine)] = str(error)
            terminal.say(f"error: cannot load {engine}: {error}", "red", stderr=True)
        finally:  # An interrupted check still shows the subjects that it finished.
            finished = [runs[index] for index in sorted(runs)]
            report.runs += finished
            terminal.show_runs(finished, seed, verbose=verbose)
    _note_missing_contracts(report, list(map(str, engines)), wanted)
    if unused := sum(
        not any(each.covers(run.loaded) for run in report.runs) for each in deviations
    ):
        terminal.say(f"{known}: {unused} of its entries are for other subjects or versions.")

    terminal.show_summary(report)
    write_reports(report, outputs)
    if write_known:
        found = [(run.loaded, each) for run in report.runs for each in run.tally.findings.values()]
        added = add_known(write_known, [pair for pair in found if pair[1].repeats])
        terminal.say(f"{write_known}: {added} added. Give each new entry its reason and link.")
    sys.exit(report.exit_status)


def _check_outputs(reports: list[Path], known: Path | None, write_known: Path | None) -> None:
    """Refuse before a long run what would go wrong after it."""
    for path in filter(None, (*reports, write_known)):
        check_writable(path)
    for index, path in enumerate(reports):
        if path.resolve() in [each.resolve() for each in (known, write_known) if each]:
            raise InputError(f"the report would overwrite the known deviations in {path}")
        if path.resolve() in [each.resolve() for each in reports[:index]]:
            raise InputError(f"two reports would be written to {path}")
    if write_known and write_known.exists():
        load_known(write_known)


def _check_engine(
    subjects: list[LoadedSubject], report: Report, deviations: list[Deviation], jobs: int
) -> Iterator[tuple[int, SubjectRun]]:
    if not subjects:
        return
    goals, costs = [], []
    for loaded in subjects:
        generator = generator_for(loaded.subject.contract)
        goals.append(generator.histories(report.effort, peers(loaded, subjects)))
        costs.append(goals[-1] * generator.moves_per_history)

    def check_one(index: int, watch: Callable[[Tally], None]) -> SubjectRun:
        loaded, shared_by = subjects[index], peers(subjects[index], subjects)
        return check_subject(loaded, report.seed, report.effort, deviations, watch, shared_by)

    first, count = subjects[0], len(subjects)
    title = str(first) if count == 1 else f"{count} subjects of {first.title}"
    with (
        terminal.progress_bars(title, subjects, goals) as bars,
        closing(parallel.check_all(subjects, costs, check_one, bars.update, jobs)) as finished,
    ):
        for index, run in finished:
            bars.finish(index)
            yield index, run


def _note_missing_contracts(report: Report, engines: list[str], wanted: tuple[str, ...]) -> None:
    checked = {run.loaded.subject.contract.name for run in report.runs}
    missed = " or ".join(sorted(set(wanted) - checked)) or ("" if checked else "any contract")
    if missed and not report.unloaded:
        report.unloaded |= dict.fromkeys(engines, f"no adapter for {missed}")
        terminal.say(
            f"error: no adapter for {missed} in {' or '.join(engines)}", "red", stderr=True
        )
