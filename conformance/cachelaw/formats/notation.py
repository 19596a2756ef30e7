"""Histories in a few readable lines, derived from the dataclasses of any contract."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple

from cachelaw_oracle import Finding, History, Step
from cachelaw_spec import Violation
from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import Crashed, Hung, Raised


class Line(NamedTuple):
    text: str
    style: str = ""


def show_operation(operation: Any) -> str:
    """Its name and its first field bare, and the other fields that are not at their default."""
    words = [operation_name(type(operation))]
    for index, field in enumerate(fields(operation)):
        value = getattr(operation, field.name)
        if is_dataclass(value):
            words.append(show_fields(value))
        elif index == 0 and field.default is MISSING:
            words.append(show_value(value))
        elif value != field.default:
            words.append(f"{field.name}={show_value(value)}")
    return " ".join(words)


def show_observation(observation: Any) -> str:
    match observation:
        case Raised(exception, message):
            return f"raised {exception}: {message}".removesuffix(": ")
        case Crashed(how):
            return how
        case Hung():
            return "no answer"
    return show_fields(observation) or "ok"


def show_fields(value: Any) -> str:
    """The fields that are not at their default, measurements aside."""
    pairs = [(field, getattr(value, field.name)) for field in fields(value)]
    return " ".join(
        field.name if item is True else f"{field.name}={show_value(item)}"
        for field, item in pairs
        if item != field.default and field.compare
    )


def printable(text: str) -> str:
    """With control characters spelt out, so that a terminal or an XML parser takes it as text."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda m: ascii(m[0])[1:-1], text
    )


def step_lines(number: int, step: Step) -> Iterator[Line]:
    where = f"[{span.process} {span.start}-{span.end}] " if (span := step.span) else ""
    yield Line(f"  {number:>2}. {where}{show_operation(step.operation)}")
    if span and span.killed:
        yield Line("        -> killed: it may or may not have happened", "dim")
    elif step.observation is not None and (not span or show_observation(step.observation)):
        yield Line(f"        -> {show_observation(step.observation)}", "dim")


def history_lines(history: History) -> Iterator[Line]:
    yield Line(f"  with {show_fields(history.config) or 'the default configuration'}")
    for number, step in enumerate(history.steps, 1):
        yield from step_lines(number, step)


def violation_lines(violation: Violation, history: History | None = None) -> Iterator[Line]:
    advisory = violation.law.level == "advisory"
    headline = f"{'ADVICE' if advisory else 'FAIL'} {violation.law.name}: {violation.cause}"
    yield Line(headline, "yellow" if advisory else "bold red")
    yield Line(f"  {violation.law.claim}")
    if history:
        yield from history_lines(history)
    yield Line(f"  expected: {violation.expected}")
    yield Line(f"  observed: {violation.observed}")


def finding_lines(finding: Finding, replay_command: str | None = None) -> Iterator[Line]:
    yield from violation_lines(finding.violation, finding.history)
    if not finding.repeats:
        yield Line(
            "  A fresh engine did not repeat this: it depends on chance or on earlier caches."
        )
    if replay_command:
        yield Line(f"  replay: {replay_command}")


def as_text(lines: Iterable[Line]) -> str:
    return "\n".join(printable(line.text) for line in lines)


def show_value(value: Any) -> str:
    if is_dataclass(value):
        return f"({show_fields(value)})"
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{show_value(k)}: {show_value(item)}" for k, item in value.items())
            + "}"
        )
    if isinstance(value, frozenset):
        return "{" + " ".join(sorted(map(show_value, value))) + "}"
    if isinstance(value, tuple):
        return "[" + " ".join(map(show_value, value)) + "]"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w-]*", value, re.ASCII):
        return value
    return json.dumps(value)
