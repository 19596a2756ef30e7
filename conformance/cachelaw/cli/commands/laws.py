"""`cachelaw laws`"""

import difflib

import click

from cachelaw.errors import InputError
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
    every = {law.name: law for contract in contracts().values() for law in contract.laws}
    wanted = (name or "").strip().lower()
    if named := [law for full, law in every.items() if wanted in (full, full.partition(".")[2])]:
        for law in named:
            _explain(law)
    elif not wanted or wanted in contracts():
        listed = contracts()[wanted].laws if wanted else every.values()
        terminal.show_table(("law", "level", "claim"), [(x.name, x.level, x.claim) for x in listed])
    else:
        close = difflib.get_close_matches(wanted, [*every, *contracts()], n=1, cutoff=0.5)
        hint = f"did you mean {close[0]}?" if close else "`cachelaw laws` lists them"
        raise InputError(f"there is no law or contract {name!r}; {hint}")


def _explain(law: Law) -> None:
    terminal.say(law.name, "bold")
    terminal.say(f"  {law.claim}")
    terminal.say(f"  level: {law.level}, which binds {_BINDS[law.level]}")
    terminal.say(f"  exercised by: {law.premise}")
    if law.needs:
        terminal.say(f"  needs the trait: {law.needs}")
