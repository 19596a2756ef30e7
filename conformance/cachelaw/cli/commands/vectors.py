"""`cachelaw vectors`"""

import sys
from pathlib import Path

import click

from cachelaw.errors import InputError
from cachelaw.formats.files import check_writable, read_text, write_text
from cachelaw.reports import terminal
from cachelaw.vectors import shipped, vector_file
from cachelaw_spec import contracts


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default="cachelaw-vectors")
@click.option(
    "--contract",
    "wanted",
    multiple=True,
    type=click.Choice(list(contracts()), case_sensitive=False),
    help="Only this contract. May be repeated.",
)
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if FOLDER is out of date.")
def vectors(folder: Path, wanted: tuple[str, ...], check: bool) -> None:
    """Write short cases with their answers, for an engine to test itself without Python.

    Each profile gets FOLDER/CONTRACT/PROFILE.json. The default FOLDER is cachelaw-vectors.
    """
    if check and not folder.is_dir():
        raise InputError(f"there is no folder {folder}")
    stale = 0
    for contract in (each for name, each in contracts().items() if not wanted or name in wanted):
        paths = {name: folder / contract.name / f"{name}.json" for name in contract.profiles}
        for name, path in paths.items():
            text = vector_file(contract, name, shipped(contract, name))
            if not check:
                check_writable(path)
                write_text(path, text)
                terminal.say(f"wrote {path}")
            elif not path.exists() or read_text(path) != text:
                stale += 1
                terminal.say(f"{path} is {'stale' if path.exists() else 'missing'}", "red")
        for path in sorted({*(folder / contract.name).glob("*.json")} - {*paths.values()}):
            stale += check
            terminal.say(f"{path} belongs to no profile", "yellow")
    if check and not stale:
        terminal.say(f"{folder} is up to date.", "green")
    sys.exit(1 if stale else 0)
