"""The options of every command that drives an engine."""

import difflib
import os
from collections.abc import Sequence

import click

from cachelaw.adapters import devices
from cachelaw.engines import check_name
from cachelaw.errors import InputError
from cachelaw.wire.client import DEFAULT_TIMEOUT_SECONDS
from cachelaw.wire.program import Program
from cachelaw_spec import Law, contracts


def engines(
    names: Sequence[str], programs: Sequence[Program], in_process: bool, wanted: Sequence[str]
) -> list[str | Program]:
    """What the user asked for, each once, or else our own for the `wanted` contracts."""
    for name in names:
        check_name(name)
    if programs and in_process:
        raise InputError("--in-process is for Python adapters, and cannot run --exec's program")
    ours = "reference_torch" if {*wanted} == {"engine"} else "reference"
    return list(dict.fromkeys([*names, *programs])) or [ours]


def laws_named(name: str) -> list[Law]:
    """The law of this name, or each contract's if the name leaves the contract out."""
    every = {law.name: law for contract in contracts().values() for law in contract.laws}
    wanted = name.strip().lower()
    if named := [law for full, law in every.items() if wanted in (full, full.partition(".")[2])]:
        return named
    close = difflib.get_close_matches(wanted, [*every, *contracts()], n=1, cutoff=0.5)
    hint = f"did you mean {close[0]}?" if close else "`cachelaw laws` lists them"
    if wanted in contracts():
        hint = f"`cachelaw laws {wanted}` lists those of that contract"
    raise InputError(f"there is no law {name!r}; {hint}")


def _not_nan(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if seconds != seconds:
        raise click.BadParameter("it is not a number")
    return seconds


def _programs(
    _context: click.Context, _option: click.Parameter, commands: tuple[str, ...]
) -> tuple[Program, ...]:
    return tuple(map(Program, commands))


def _ask_for_device(_context: click.Context, _option: click.Parameter, name: str | None) -> None:
    """Through the environment, it reaches every process that loads an engine."""
    if name:
        os.environ[devices.VARIABLE] = name


device = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"], case_sensitive=False),
    callback=_ask_for_device,
    expose_value=False,
    help="Where an engine that can use a GPU runs.  [default: cpu]",
)
programs = click.option(
    "--exec",
    "programs",
    multiple=True,
    callback=_programs,
    metavar="COMMAND",
    help="Drive this program, in any language, through its standard input and output.",
)
in_process = click.option(
    "--in-process",
    is_flag=True,
    help="Run the engine in this process, for a debugger. A hang or crash then ends the run.",
)
timeout = click.option(
    "--timeout",
    "timeout_seconds",
    type=click.FloatRange(0, 86_400, min_open=True),
    callback=_not_nan,
    default=DEFAULT_TIMEOUT_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long an operation may take before it counts as a hang.",
)
