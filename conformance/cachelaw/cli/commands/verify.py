"""`cachelaw verify`"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from cachelaw.cli import proofs
from cachelaw.errors import InputError
from cachelaw.formats import codec
from cachelaw.formats.files import FORMAT, check_writable, write_text
from cachelaw.formats.histories import encode_history
from cachelaw.formats.notation import show_fields
from cachelaw.reports import terminal
from cachelaw.wire.client import connect
from cachelaw_oracle import Finding, History
from cachelaw_oracle.explore.explorer import MAX_STATES, Exploration, explore
from cachelaw_oracle.explore.retrace import Retracing, retrace
from cachelaw_oracle.explore.scope import Scope, scopes_for
from cachelaw_oracle.prove.theorem import Theorem, theorems_for
from cachelaw_spec import Contract, contracts

_STYLES = {"pass": "green", "fail": "bold red", "unknown": "yellow"}


@dataclass
class _Checked:
    """A scope explored in the spec, and then retraced on our own caches."""

    explored: Exploration
    retraced: Retracing

    @property
    def problems(self) -> list[str]:
        broken = dict.fromkeys(law for law, _ in self.retraced.findings)
        return [*self.explored.problems, *(f"our own cache breaks {law}" for law in broken)]

    @property
    def verdict(self) -> str:
        return "fail" if self.problems else self.explored.verdict


@click.command()
@click.option(
    "--contract",
    "wanted",
    multiple=True,
    type=click.Choice(list(contracts()), case_sensitive=False),
    help="Explore only this contract. May be repeated.",
)
@click.option(
    "--scope", "names", multiple=True, help="Only this scope or theorem. May be repeated."
)
@click.option(
    "--effort",
    type=click.Choice(["standard", "deep"], case_sensitive=False),
    default="standard",
    show_default=True,
    help="Deep adds larger scopes.",
)
@click.option(
    "--max-states",
    type=click.IntRange(1),
    default=MAX_STATES,
    show_default=True,
    help="A scope with more states than this is given up as unknown.",
)
@click.option(
    "--json",
    "json_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the report as JSON.",
)
def verify(
    wanted: tuple[str, ...],
    names: tuple[str, ...],
    effort: str,
    max_states: int,
    json_path: Path | None,
) -> None:
    """Check the spec itself, in every state of small scopes and by proofs for all integers."""
    chosen = _choose(wanted, names, deep=effort == "deep")
    if json_path:
        check_writable(json_path)
    scopes = [(contract, each) for contract, each in chosen if isinstance(each, Scope)]
    results = _retrace([_explore(*pair, max_states) for pair in scopes]) if scopes else []
    proved = proofs.attempt([(c, each) for c, each in chosen if isinstance(each, Theorem)])
    if results:
        counted = ("states", "transitions", "depth", "replayed")
        headers = ("contract", "scope", *counted, "verdict", "bounds")
        terminal.show_table(headers, [_row(result) for result in results])
        terminal.say()
    for result in results:
        _explain(result)
    if proved:
        proofs.show(proved)
    states = sum(result.explored.states for result in results)
    verdicts = _sum_up("theorems", [proof.verdict for _, proof in proved])
    verdicts += _sum_up("scopes", [result.verdict for result in results], f"; {states:,} states")
    if json_path:
        report = {"format": FORMAT, "scopes": [_to_json(result) for result in results]}
        report["theorems"] = proofs.to_json(proved)
        write_text(json_path, json.dumps(report, indent=1) + "\n")
    sys.exit(1 if "fail" in verdicts else 3 if "unknown" in verdicts else 0)


def _sum_up(title: str, verdicts: list[str], more: str = "") -> list[str]:
    if verdicts:
        counts = ", ".join(f"{verdicts.count(each)} {each}" for each in _STYLES if each in verdicts)
        style = "bold green" if set(verdicts) == {"pass"} else "bold red"
        terminal.say(f"{title}: {counts}{more}", style)
    return verdicts


def _choose(
    wanted: tuple[str, ...], names: tuple[str, ...], *, deep: bool
) -> list[tuple[Contract, Scope | Theorem]]:
    chosen = [contracts()[name] for name in dict.fromkeys(wanted or contracts())]
    every: list[tuple[Contract, Scope | Theorem]] = []
    for contract in chosen:
        every += [(contract, scope) for scope in scopes_for(contract)]
        every += [(contract, theorem) for theorem in theorems_for(contract)]
    if not every:
        raise InputError(f"there is no scope to explore for {' or '.join(wanted)}")
    known = [scope.name for _, scope in every]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"there is no scope {unknown[0]!r}; there are {', '.join(known)}")
    if names:
        return [pair for pair in every if pair[1].name in names]
    return [pair for pair in every if deep or not pair[1].deep]


def _explore(contract: Contract, scope: Scope, max_states: int) -> Exploration:
    title = f"exploring {contract.name}, {scope.name}"
    with Console(stderr=True).status(Text(title)) as status:

        def watch(result: Exploration) -> None:
            status.update(Text(f"{title}: {result.states:,} states"))

        return explore(contract, scope, max_states=max_states, watch=watch)


def _retrace(explorations: list[Exploration]) -> list[_Checked]:
    names = list(
        dict.fromkeys(each.contract.name for each in explorations if not each.scope.contract)
    )
    if not names:
        return [_Checked(each, Retracing()) for each in explorations]
    with Console(stderr=True).status("replaying paths"), connect("reference", names) as loaded:
        subjects = [each.subject for each in loaded]
        return [_Checked(each, retrace(each, subjects)) for each in explorations]


def _bounds(scope: Scope) -> str:
    steps = "" if scope.max_steps is None else f"; up to {scope.max_steps} steps"
    return f"{show_fields(scope.config)}; {scope.bounds}{steps}"


def _row(checked: _Checked) -> tuple[str | Text, ...]:
    result, paths = checked.explored, checked.retraced.paths
    counts = (f"{count:,}" for count in (result.states, result.transitions, result.depth))
    replayed = f"{paths} of {len(result.paths)}" if paths else "none"
    verdict, scope = Text(checked.verdict, _STYLES[checked.verdict]), result.scope
    return result.contract.name, scope.name, *counts, replayed, verdict, _bounds(scope)


def _explain(checked: _Checked) -> None:
    result, scope = checked.explored, checked.explored.scope
    for finding in result.findings.values():
        violation = finding.violation
        if violation.law in scope.breaks:
            terminal.say(f"EXPECTED {violation.law.name}: {violation.cause}", "yellow")
            terminal.say(f"  {violation.law.claim}")
        else:
            terminal.show_violation(violation)
        _show_history(scope, finding.history)
        terminal.show_difference(violation)
        terminal.say()
    for name, history in result.stuck.items():
        terminal.say(f"STUCK: {name} is out of reach", "bold red")
        _show_history(scope, history)
        terminal.say()
    for finding in checked.retraced.findings.values():
        terminal.show_violation(finding.violation)
        terminal.say("  on our own cache, which claims the profile,")
        _show_history(scope, finding.history)
        terminal.show_difference(finding.violation)
        terminal.say()
    for problem in checked.problems:
        terminal.say(f"{scope.name}: {problem}", "bold red")
    if not result.finished:
        terminal.say(f"{scope.name}: given up. Raise --max-states to finish it.", "yellow")


def _show_history(scope: Scope, history: History) -> None:
    terminal.say(f"  in the scope {scope.name}, with {show_fields(history.config)}")
    for number, step in enumerate(history.steps, 1):
        terminal.show_step(number, step)


def _to_json(checked: _Checked) -> dict[str, Any]:
    result, retraced, scope = checked.explored, checked.retraced, checked.explored.scope

    def shown(history: History | None) -> dict[str, Any] | None:
        return encode_history(history, scope.profile) if history else None

    def found(finding: Finding) -> dict[str, Any]:
        return {
            "law": finding.violation.law.name,
            "cause": finding.violation.cause,
            "expected": finding.violation.expected,
            "observed": finding.violation.observed,
            "known": finding.violation.law in scope.breaks,
            "history": shown(finding.history),
        }

    return {
        "contract": result.contract.name,
        "scope": scope.name,
        "profile": scope.profile,
        "equals": scope.equals,
        "traits": codec.encode(scope.traits),
        "bounds": _bounds(scope),
        "states": result.states,
        "transitions": result.transitions,
        "depth": result.depth,
        "verdict": checked.verdict,
        "problems": checked.problems,
        "exercised": {law.name: result.exercised[law] for law in result.laws},
        "sometimes": {name: shown(result.witnesses.get(name)) for name in scope.sometimes},
        "stuck": {name: shown(history) for name, history in result.stuck.items()},
        "findings": [found(each) for each in result.findings.values()],
        "kinds": len(result.paths),
        "replayed": {
            "paths": retraced.paths,
            "steps": retraced.steps,
            "findings": [found(each) | {"known": False} for each in retraced.findings.values()],
        },
    }
