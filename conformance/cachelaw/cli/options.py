"""The options of every command that drives an engine."""

from collections.abc import Sequence

import click

from cachelaw.engines import check_name
from cachelaw.errors import InputError
from cachelaw.wire.client import DEFAULT_TIMEOUT_SECONDS
from cachelaw.wire.program import Program


def engines(
    names: Sequence[str], programs: Sequence[Program], in_process: bool
) -> list[str | Program]:
    """What the user asked for, each once, or else our own caches."""
    for name in names:
        check_name(name)
    if programs and in_process:
        raise InputError("--in-process is for Python adapters, and cannot run --exec's program")
    return list(dict.fromkeys([*names, *programs])) or ["reference"]


def _not_nan(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if seconds != seconds:
        raise click.BadParameter("it is not a number")
    return seconds


def _programs(
    _context: click.Context, _option: click.Parameter, commands: tuple[str, ...]
) -> tuple[Program, ...]:
    return tuple(map(Program, commands))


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
