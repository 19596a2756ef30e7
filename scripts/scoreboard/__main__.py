import json
import re
import shutil
from pathlib import Path

import click

from cachelaw.errors import InputError
from cachelaw.formats.files import read_json
from scoreboard import runs
from scoreboard.catalogue import CURRENT, ROOT
from scoreboard.page import Scoreboard, unexplained

PAGE = ROOT / "docs/engines/scoreboard.md"
HISTORIES = ROOT / "examples" / "findings" / "histories"


@click.command()
@click.option("--resume", is_flag=True, help="Keep the runs that are in .scoreboard.")
@click.option(
    "--explain",
    "reports",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run nothing: list the findings in this JSON report that faults.toml does not explain.",
)
def main(resume: bool, reports: tuple[Path, ...]) -> None:
    """Check the pinned releases, and rewrite the scoreboard and the histories that it links.

    It fails if a bug is missed, a fixed one is still found, or faults.toml does not list exactly
    what the current releases show.
    """
    if reports:
        explain(reports)
    else:
        rewrite(resume)


def explain(reports: tuple[Path, ...]) -> None:
    problems = []
    for path in reports:
        try:
            problems += [f"{path}: {each}" for each in unexplained(read_json(path))]
        except (InputError, ValueError, LookupError, TypeError) as error:
            raise click.UsageError(f"{path} is no report of `cachelaw check`: {error}") from None
    if problems:
        raise click.ClickException("\n".join(problems))
    click.echo("Every finding is explained")


def rewrite(resume: bool) -> None:
    if not resume:
        shutil.rmtree(runs.WORK, ignore_errors=True)
    hunts = runs.hunt_bugs()
    board = Scoreboard({engine: runs.check_current(engine) for engine in CURRENT}, hunts)
    tables = board.tables()
    marked = re.compile(r"(<!-- scoreboard: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(marked.sub(lambda match: match[1] + tables[match[2]], PAGE.read_text()))
    HISTORIES.mkdir(exist_ok=True)
    for name, history in board.histories.items():
        (HISTORIES / f"{name}.json").write_text(json.dumps(history) + "\n")
    if board.problems:
        raise click.ClickException("\n".join(board.problems))
    click.echo(f"Wrote {PAGE.relative_to(ROOT)}")


main(prog_name="./dev scoreboard")
