"""`cachelaw schema`"""

import json

import click

from cachelaw.wire.schema import schema_for
from cachelaw_spec import contracts


@click.command()
@click.argument("contract", type=click.Choice(list(contracts()), case_sensitive=False))
def schema(contract: str) -> None:
    """Print the JSON Schema of the wire protocol's messages for a contract."""
    click.echo(json.dumps(schema_for(contracts()[contract]), indent=1))
