from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from cachelaw.engines import bundled_engines
from cachelaw.errors import InputError
from cachelaw.formats.files import read_json
from scoreboard import record, runs
from scoreboard.catalogue import BUGS, CURRENT, ROOT
from scoreboard.page import PAGE, Scoreboard

REPORT = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--resume", is_flag=True, help="Run only what has not been measured.")
@click.option("--page", "page_only", is_flag=True, help="Run nothing: only rewrite the page.")
@click.option(
    "--take",
    "taken",
    multiple=True,
    type=REPORT,
    help="Run nothing: keep this JSON report's histories and, if it is of a current release at "
    "standard effort on seed 0, its subjects' verdicts.",
)
@click.option(
    "--explain",
    "reports",
    multiple=True,
    type=REPORT,
    help="Change nothing: list the findings in this JSON report that faults.toml does not explain.",
)
def main(
    names: tuple[str, ...],
    resume: bool,
    page_only: bool,
    taken: tuple[Path, ...],
    reports: tuple[Path, ...],
) -> None:
    """Check the pinned releases, and rewrite the scoreboard and the histories that it links.

    NAME limits the runs to an engine's contract, as vllm-prefix, or to a public bug, as vllm-36708.
    It fails if a bug is missed, a fixed one is still found, or faults.toml does not list exactly
    what the current releases show.
    """
    if reports:
        explain(reports)
        return
    for path in taken:
        with reading(path) as report:
            click.echo(f"{path}: kept the verdicts of {len(record.take(report))} subjects")
    if names or not (page_only or taken):
        measure(names, resume)
    board = Scoreboard.read()
    PAGE.write_text(board.page())
    click.echo(f"Wrote {PAGE.relative_to(ROOT)}")
    if problems := list(board.problems()):
        raise click.ClickException("\n".join(problems))


@contextmanager
def reading(path: Path) -> Iterator[record.Json]:
    try:
        yield read_json(path)
    except (InputError, ValueError, LookupError, TypeError) as error:
        raise click.UsageError(f"{path} is no report of `cachelaw check`: {error}") from None


def explain(reports: tuple[Path, ...]) -> None:
    problems = []
    for path in reports:
        with reading(path) as report:
            problems += [
                f"{path}: unexplained in {each.engine}, {each.subject}: {each.name}"
                for each in record.unexplained(report)
            ]
    if problems:
        raise click.ClickException("\n".join(problems))
    click.echo("Every finding is explained")


def measure(names: tuple[str, ...], resume: bool) -> None:
    bugs = {record.hunt_file(bug): bug for bug in BUGS if bug.buggy}
    checks = {
        record.checks_file(engine, contract): (engine, contract)
        for engine in CURRENT
        for contract in bundled_engines()[engine]
    }
    files = {path.stem: path for path in (*checks, *bugs)}
    if unknown := [name for name in names if name not in files]:
        raise click.UsageError(f"{unknown[0]} is none of {', '.join(files)}")
    due = [files[name] for name in names or files if not (resume and files[name].exists())]
    runs.hunt([bugs[path] for path in due if path in bugs])
    wanted = [checks[path] for path in due if path in checks]
    for engine in dict(wanted):
        runs.check(engine, [contract for name, contract in wanted if name == engine])


main(prog_name="./dev scoreboard")
