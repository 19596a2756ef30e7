"""The traits under which a finding would be none. A right design may only lack a declaration."""

from collections.abc import Iterable, Iterator
from dataclasses import Field, fields, replace
from typing import Any, NamedTuple, get_args

from cachelaw_oracle import Finding, Subject
from cachelaw_oracle.core.checker import Checker
from cachelaw_oracle.core.history import Identity
from cachelaw_spec.contract import is_offered

_SHARES = (0.01, 0.05, 0.1, 0.25, 0.5, 0.9)
_INCREASES = (1, 2, 3, 4, 8, 16, 64)


class Hint(NamedTuple):
    trait: str
    value: Any
    allows: bool
    """The answers would be right. Otherwise the engine would not be sent these operations."""
    meaning: str
    duty: str | None

    def __str__(self) -> str:
        effect = "this would be allowed" if self.allows else "this would not be tried"
        verb = "withdraws" if self.value is False else "declares"
        duty = f" It makes this the caller's duty: {self.duty}" if self.duty else ""
        return f"with {self.trait}={self.value!r} {effect}. That {verb}: {self.meaning}{duty}"


def hints_for(subject: Subject, finding: Finding) -> list[Hint]:
    """The recorded answers are judged again with one trait changed. The engine is not run."""
    if finding.history.concurrent or finding.violation.law.level == "policy":
        return []
    before, _ = _judged(subject, subject.traits, finding)
    if finding.identity not in before:
        return []
    hints = []
    for trait in (each for each in fields(subject.traits) if each.metadata):
        for value, traits in _declarations(subject.traits, trait):
            if _offered(subject, traits) - _offered(subject, subject.traits):
                break  # That would take another adapter.
            found, is_valid = _judged(subject, traits, finding)
            if found <= before - {finding.identity}:
                meaning, duty = trait.metadata["meaning"], trait.metadata["duty"]
                hints.append(Hint(trait.name, value, is_valid, meaning, duty))
                break
    return hints


def _declarations(traits: Any, trait: Field[Any]) -> Iterator[tuple[Any, Any]]:
    """Other values of one trait, the mildest first, each with the traits that have it."""
    for value in _other_values(trait, getattr(traits, trait.name)):
        try:
            yield value, replace(traits, **{trait.name: value})
        except ValueError:
            continue


def _other_values(trait: Field[Any], value: Any) -> Iterable[Any]:
    """Taking a declared feature back would only hide its faults, so that is never suggested."""
    match value:
        case bool():
            return [not value] if value == trait.default else []
        case int():
            return [value + more for more in _INCREASES]
        case float():
            return [share for share in _SHARES if share > value]
        case str():
            return [choice for choice in get_args(trait.type) if choice != value]
    return []


def _offered(subject: Subject, traits: Any) -> set[type]:
    return {kind for kind in subject.contract.operations if is_offered(kind, traits)}


def _judged(subject: Subject, traits: Any, finding: Finding) -> tuple[set[Identity], bool]:
    """What the history breaks under these traits, and whether all its operations are valid."""
    checker = Checker(subject.contract, traits, None, finding.history.config)
    for step in finding.history.steps:
        if checker.why_invalid(step.operation):
            return set(checker.findings), False
        checker.observe(step.operation, step.observation)
    return set(checker.findings), True
