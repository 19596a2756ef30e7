"""`cachelaw check`"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import get_args

import click

from cachelaw.cli import options
from cachelaw.errors import EngineError, InputError
from cachelaw.formats.files import check_writable
from cachelaw.formats.known import add_known, load_known
from cachelaw.reports import terminal, write_reports
from cachelaw.run import parallel
from cachelaw.run.cover import read_coverage
from cachelaw.run.results import Report, SubjectRun
from cachelaw.run.runner import Settings, check_subject, peers
from cachelaw.run.saving import replay_arguments, save_histories
from cachelaw.wire.client import LoadedSubject, connect
from cachelaw.wire.meter import Cover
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
@click.option(
    "--subject", "subjects", multiple=True, metavar="NAME", help="Only this subject. Likewise."
)
@click.option("--law", "laws", multiple=True, metavar="NAME", help="Only this law. Likewise.")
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
@click.option(
    "--cover",
    "packages",
    multiple=True,
    metavar="PACKAGE",
    help="Measure which of this package's statements the run reaches. May be repeated.",
)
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
    subjects: tuple[str, ...],
    laws: tuple[str, ...],
    seed: int,
    effort: Effort,
    jobs: int | None,
    verbose: bool,
    known: Path | None,
    write_known: Path | None,
    packages: tuple[str, ...],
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
    settings = Settings(seed, effort, deviations, _law_names(laws, wanted))
    loadable = sorted({name.partition(".")[0] for name in settings.laws}) or wanted
    cover = _cover(packages, programs)

    report, offered = Report(seed, effort), list[str]()
    for engine in engines:
        runs: dict[int, SubjectRun] = {}
        try:
            with connect(
                engine,
                loadable,
                in_process=in_process,
                timeout_seconds=timeout_seconds,
                cover=cover,
            ) as loaded:
                offered += [each.name for each in loaded]
                if len(engines) == 1:
                    _refuse_absent(subjects, offered, cover)
                for index, run in _check_engine(loaded, subjects, settings, jobs):
                    save_histories(run, save, replay_arguments(engine, timeout_seconds))
                    runs[index] = run
        except EngineError as error:
            report.unloaded[str(engine)] = str(error)
            terminal.say(f"error: cannot load {engine}: {error}", "red", stderr=True)
        finally:  # An interrupted check still shows the subjects that it finished.
            finished = [runs[index] for index in sorted(runs)]
            report.runs += finished
            terminal.show_runs(finished, seed, verbose=verbose)
    if not (subjects and offered):
        needed = wanted if report.runs and not laws else () if report.runs else tuple(loadable)
        _note_missing_contracts(report, list(map(str, engines)), needed)
    if unused := sum(
        not any(each.covers(run.loaded.origin) for run in report.runs) for each in deviations
    ):
        terminal.say(f"{known}: {unused} of its entries are for other subjects or versions.")

    if cover:
        report.coverage = read_coverage(cover)
        terminal.show_coverage(report.coverage)
    terminal.show_summary(report)
    write_reports(report, outputs)
    if write_known:
        found = [
            (run.loaded.origin, each) for run in report.runs for each in run.tally.findings.values()
        ]
        added = add_known(write_known, [pair for pair in found if pair[1].repeats])
        terminal.say(f"{write_known}: {added} added. Give each new entry its reason and link.")
    if not report.unloaded:
        _refuse_absent(subjects, offered, cover)
    sys.exit(report.exit_status)


def _law_names(laws: tuple[str, ...], wanted: tuple[str, ...]) -> frozenset[str]:
    names: set[str] = set()
    for asked in laws:
        named = [law.name for law in options.laws_named(asked)]
        if not (within := [x for x in named if not wanted or x.partition(".")[0] in wanted]):
            raise InputError(f"{named[0]} is not a law of {' or '.join(wanted)}")
        names.update(within)
    return frozenset(names)


def _cover(packages: tuple[str, ...], programs: tuple[Program, ...]) -> Cover | None:
    if not packages:
        return None
    if programs:
        raise InputError("--cover is for Python adapters, and cannot measure --exec's program")
    folder = tempfile.TemporaryDirectory(prefix="cachelaw-", ignore_cleanup_errors=True)
    return Cover(packages, click.get_current_context().with_resource(folder))


def _refuse_absent(subjects: tuple[str, ...], offered: list[str], cover: Cover | None) -> None:
    if offered and (absent := [name for name in subjects if name not in offered]):
        there_are = ", ".join(dict.fromkeys(offered))
        raise InputError(f"there is no subject {absent[0]!r}; there are {there_are}")
    if cover and (absent := [name for name in cover.packages if name not in cover.places()]):
        raise InputError(f"--cover: the engine can import no Python source named {absent[0]!r}")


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
    offered: list[LoadedSubject], names: tuple[str, ...], settings: Settings, jobs: int
) -> Iterator[tuple[int, SubjectRun]]:
    """A subject that is picked by name gets the same histories as it does among all."""
    subjects = [each for each in offered if not names or each.name in names]
    if not subjects:
        return
    goals, costs = [], []
    for loaded in subjects:
        generator = generator_for(loaded.subject.contract)
        goals.append(generator.histories(settings.effort, peers(loaded, offered)))
        costs.append(goals[-1] * generator.moves_per_history)

    def check_one(index: int, watch: Callable[[Tally], None]) -> SubjectRun:
        return check_subject(subjects[index], settings, peers(subjects[index], offered), watch)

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
