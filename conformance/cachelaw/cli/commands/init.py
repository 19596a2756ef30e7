"""`cachelaw init`"""

import shlex
from importlib.resources import files
from pathlib import Path

import click

from cachelaw.errors import InputError
from cachelaw.formats.files import write_text
from cachelaw.reports import terminal
from cachelaw_spec import contracts

_TEST = '''\
"""A test for each law of the `{contract}` contract."""

from cachelaw import law_tests

test_laws = law_tests("{contract}_adapter.py:adapter")
'''


@click.command()
@click.argument("contract", type=click.Choice(list(contracts()), case_sensitive=False))
@click.argument("folder", type=click.Path(path_type=Path, file_okay=False), default=".")
def init(contract: str, folder: Path) -> None:
    """Write an adapter for a contract, and its pytest file, into FOLDER or here.

    The adapter runs as it is, on a stand-in that you then replace with your engine.
    """
    adapter, test = folder / f"{contract}_adapter.py", folder / f"test_{contract}_laws.py"
    if taken := [path for path in (adapter, test) if path.is_symlink() or path.exists()]:
        raise InputError(f"{taken[0]} exists, so nothing was written; name another folder")
    template = files("cachelaw.templates").joinpath(f"{contract}.py")
    write_text(adapter, template.read_text(encoding="utf-8"))
    write_text(test, _TEST.format(contract=contract))
    terminal.say(f"wrote {adapter} and {test}. Run either of:")
    terminal.say(f"  cachelaw check {shlex.quote(f'{adapter}:adapter')} --effort quick")
    terminal.say(f"  pytest {shlex.quote(str(test))}")
