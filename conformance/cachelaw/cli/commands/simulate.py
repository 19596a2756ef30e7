"""`cachelaw simulate`"""

import click

from cachelaw.simulation.keys import keys
from cachelaw.simulation.prefix import prefix


@click.group(commands=[keys, prefix])
def simulate() -> None:
    """Replay a trace through caches of several kinds and sizes."""
