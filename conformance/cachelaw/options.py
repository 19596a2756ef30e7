"""The options of every command that drives an engine."""

import click

from cachelaw.wire.client import DEFAULT_TIMEOUT_SECONDS


def _not_nan(_context: click.Context, _option: click.Parameter, seconds: float) -> float:
    if seconds != seconds:
        raise click.BadParameter("it is not a number")
    return seconds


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
