"""The `cachelaw` command."""

import importlib
import pkgutil
import signal
import sys
import tempfile
from functools import partial
from typing import Any

import click

from cachelaw.cli import commands
from cachelaw.cli.streams import secure_streams
from cachelaw.errors import CachelawError, EngineError, InputError, unforeseen


class _Commands(click.Group):
    """Imports a command only when it is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def main(self, *arguments: Any, **options: Any) -> Any:
        """Python's own status for any trouble is 1, which here means that a law is broken."""
        embedded = sys.stdout is not sys.__stdout__  # In a program with streams of its own.
        if embedded:
            return super().main(*arguments, **options)
        output = secure_streams()
        try:
            return super().main(*arguments, **options)
        except SystemExit:
            sys.stdout.flush()
            if not output.problem:
                raise
            problem = f"cannot write to standard output: {output.problem.strerror}"
            status = InputError.exit_status
        except Exception as error:
            problem, status = unforeseen(error), EngineError.exit_status
        print(f"error: {problem}", file=sys.stderr)
        sys.exit(status)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CachelawError as error:
            from cachelaw.reports.terminal import say

            say(f"error: {error}", "red", stderr=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt as interrupt:  # Click's own status would be 1: a broken law.
            ctx.exit(128 + (interrupt.args or [signal.SIGINT])[0])


def _interrupt(number: int, _frame: object) -> None:
    raise KeyboardInterrupt(number)


@click.group(cls=_Commands)
@click.version_option(package_name="cachelaw")
@click.pass_context
def main(context: click.Context) -> None:
    """Check the caches of an LLM inference engine against their laws.

    \b
    Exit status:
      0  nothing is broken
      1  a law is broken, or a known deviation no longer occurs
      2  wrong usage, unreadable input or unwritable output
      3  an engine could not be loaded or driven, memory ran out,
         or a safety law was never exercised
    """
    from hypothesis.configuration import set_hypothesis_home_dir

    for ending in (signal.SIGTERM, signal.SIGHUP):  # Unwind, so that the engine is stopped too.
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, _interrupt)
            context.call_on_close(partial(signal.signal, ending, signal.SIG_DFL))
    # Hypothesis would otherwise leave a folder in the working directory.
    set_hypothesis_home_dir(context.with_resource(tempfile.TemporaryDirectory()))
    context.call_on_close(partial(set_hypothesis_home_dir, None))
