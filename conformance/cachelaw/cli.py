"""The `cachelaw` command."""

import tempfile
from typing import Any

import click
from hypothesis.configuration import set_hypothesis_home_dir

from cachelaw.commands.check import check
from cachelaw.commands.doctor import doctor
from cachelaw.commands.laws import laws
from cachelaw.commands.replay import replay
from cachelaw.errors import CachelawError
from cachelaw.terminal import say


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CachelawError as error:
            say(f"error: {error}", "red", stderr=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            ctx.exit(130)  # Click's own status would be 1, which means a broken law.


@click.group(cls=_Commands, commands=[check, replay, laws, doctor])
@click.version_option(package_name="cachelaw")
@click.pass_context
def main(context: click.Context) -> None:
    """Check the caches of an LLM inference engine against their laws.

    \b
    Exit status:
      0  nothing is broken
      1  a law is broken, or a known deviation no longer occurs
      2  wrong usage or unreadable input
      3  an engine could not be loaded or driven, or a safety law was never exercised
    """
    # Hypothesis would otherwise leave a folder in the working directory.
    set_hypothesis_home_dir(context.with_resource(tempfile.TemporaryDirectory()))
