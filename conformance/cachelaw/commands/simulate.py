"""`cachelaw simulate`"""

import click

from cachelaw.simulation.keys import keys


@click.group(commands=[keys])
def simulate() -> None:
    """Replay a trace through caches of several kinds and sizes."""
