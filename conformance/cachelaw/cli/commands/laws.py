"""`cachelaw laws`"""

import click

from cachelaw.cli.options import laws_named
from cachelaw.reports import terminal
from cachelaw_spec import Law, contracts

_BINDS = {
    "safety": "every engine",
    "progress": "every engine, given its traits",
    "policy": "only an engine that claims a profile",
    "advisory": "no engine: it is reported, and never fails a run",
}


@click.command()
@click.argument("name", required=False)
def laws(name: str | None) -> None:
    """List the laws, or those of one contract, or explain one."""
    wanted = (name or "").strip().lower()
    if wanted and wanted not in contracts():
        for law in laws_named(wanted):
            _explain(law)
        return
    listed = [x for key, each in contracts().items() if wanted in ("", key) for x in each.laws]
    rows = [(law.name, law.level, law.harm, law.claim) for law in listed]
    terminal.show_table(("law", "level", "harm", "claim"), [*rows])


def _explain(law: Law) -> None:
    terminal.say(law.name, "bold")
    terminal.say(f"  {law.claim}")
    terminal.say(f"  level: {law.level}, which binds {_BINDS[law.level]}")
    terminal.say(f"  harm: {law.harm}")
    terminal.say(f"  exercised by: {law.premise}")
    if law.needs:
        terminal.say(f"  needs the trait: {law.needs}")
