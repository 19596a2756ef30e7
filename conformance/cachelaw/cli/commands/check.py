"""`cachelaw check`"""

import sys
import tempfile
from pathlib import Path
from typing import get_args

import click

from cachelaw.cli import options
from cachelaw.cli.checking import Checking
from cachelaw.errors import InputError
from cachelaw.formats.baseline import load_baseline
from cachelaw.formats.files import check_outputs
from cachelaw.formats.known import Deviation, add_known, load_known
from cachelaw.reports import terminal, write_reports
from cachelaw.run.cover import read_coverage
from cachelaw.run.parallel import usable_cores
from cachelaw.run.results import Report
from cachelaw.run.runner import Settings
from cachelaw.run.saving import engine_files
from cachelaw.wire.meter import Cover
from cachelaw.wire.program import Program
from cachelaw_oracle.search.generator import Effort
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
    "--baseline",
    type=FILE,
    metavar="REPORT",
    help="Fail only on findings that this earlier JSON report, of any version, does not have.",
)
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
@options.device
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
    baseline: Path | None,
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
    engines = options.engines(names, programs, in_process, wanted)
    outputs = {"json": json_path, "junit": junit, "html": html}
    deviations = _check_files(outputs, engines, known, write_known, baseline)
    old = load_baseline(baseline) if baseline else []
    settings = Settings(seed, effort, deviations, old, _law_names(laws, wanted))
    report = Report(seed, effort, has_baseline=bool(baseline))
    checking = Checking(
        report=report,
        engines=engines,
        settings=settings,
        contracts=tuple(sorted({name.partition(".")[0] for name in settings.laws})) or wanted,
        subjects=subjects,
        cover=_cover(packages, programs),
        jobs=1 if in_process else jobs or usable_cores(),
        in_process=in_process,
        timeout_seconds=timeout_seconds,
        save=save,
        verbose=verbose,
    )
    interrupt = None
    try:
        checking.run()
    except KeyboardInterrupt as error:
        if not report.runs:  # An earlier report is worth more than an empty one.
            raise
        interrupt, report.interrupted = error, True

    terminal.show_findings(report)
    origins = [run.loaded.origin for run in report.runs]
    if unused := sum(not any(map(each.covers, origins)) for each in deviations):
        terminal.say(f"{known}: {unused} of its entries are for other subjects or versions.")
    if unused := sum(not any(map(each.covers, origins)) for each in old):
        terminal.say(f"{baseline}: {unused} of its findings are for other engines or subjects.")
    if checking.cover:
        report.coverage = read_coverage(checking.cover)
        terminal.show_coverage(report.coverage)
    terminal.show_summary(report)
    write_reports(report, outputs)
    if interrupt:
        raise interrupt
    if write_known:
        found = [(run.loaded.origin, x) for run in report.runs for x in run.tally.findings.values()]
        added = add_known(write_known, [pair for pair in found if pair[1].repeats])
        terminal.say(f"{write_known}: {added} added. Give each new entry its reason and link.")
    if not report.unloaded:
        checking.refuse_absent_names()
    sys.exit(report.exit_status)


def _check_files(
    reports: dict[str, Path | None],
    engines: list[str | Program],
    known: Path | None,
    write_known: Path | None,
    baseline: Path | None,
) -> list[Deviation]:
    """Refuse before a long run what would go wrong after it. Returns the known deviations."""
    outputs = {f"--{name}": path for name, path in reports.items()}
    inputs = {
        "the adapter": [path for engine in engines for path in engine_files(engine)],
        "the baseline": [*filter(None, [baseline])],
    }
    check_outputs({"--write-known": write_known}, inputs)
    check_outputs(outputs, inputs | {"the known deviations": filter(None, (known, write_known))})
    deviations = load_known(known) if known else []
    extended = load_known(write_known) if write_known and write_known.exists() else []
    check_outputs(outputs, {"a known history": [x.path for x in (*deviations, *extended)]})
    return deviations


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
