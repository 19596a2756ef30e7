"""Histories in a few readable lines, derived from the dataclasses of any contract."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple

from cachelaw_oracle import Finding, History, Step
from cachelaw_spec import Violation
from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import Crashed, Hung, Raised

_MAX_PERIOD = 100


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
    for number, part in folded(history):
        if isinstance(part, Step):
            yield from step_lines(number, part)
        else:
            yield Line(f"      {part}", "dim")


def folded(history: History) -> Iterator[tuple[int, Step | str]]:
    """The steps by number, with a sentence in place of those that only go round a cycle again.

    The last step is always shown.
    """
    steps, index = history.steps, 0
    while index < len(steps):
        period, count = _longest_repetition(steps[:-1], index)
        if count >= max(period, 3):
            cycle = f"steps {index - period + 1} to {index}" if period > 1 else f"step {index}"
            yield index + 1, f"steps {index + 1} to {index + count} repeat {cycle}"
            index += count
        else:
            yield index + 1, steps[index]
            index += 1


def _longest_repetition(steps: Sequence[Step], start: int) -> tuple[int, int]:
    """A period, and how many steps from here on are each the same as the one a period before."""
    best = (1, 0)
    for period in range(1, min(start, _MAX_PERIOD) + 1):
        end = start
        while end < len(steps) and steps[end] == steps[end - period]:
            end += 1
        if end - start > best[1] and end - start >= period:
            best = (period, end - start)
    return best


def headline(violation: Violation) -> Line:
    advisory = violation.law.level == "advisory"
    text = f"{'ADVICE' if advisory else 'FAIL'} {violation.law.name}: {violation.cause}"
    return Line(text, "yellow" if advisory else "bold red")


def violation_lines(violation: Violation, history: History | None = None) -> Iterator[Line]:
    yield headline(violation)
    yield Line(f"  {violation.law.claim}")
    yield Line(f"  harm: {violation.law.harm}")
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
        return f"({show_fields(value) or 'default'})"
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
