"""The three laws that every contract has: calls succeed, calls end, and a profile is followed."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from cachelaw_spec.contract import Evidence, Law, Violation, operation_name


@dataclass(frozen=True)
class Raised:
    """The engine raised an exception."""

    exception: str
    message: str = ""
    where: str = ""


@dataclass(frozen=True)
class Crashed:
    """The engine's process ended."""

    how: str


@dataclass(frozen=True)
class Hung:
    """The engine did not answer in time."""


Failure = Raised | Crashed | Hung
"""What is observed in place of an answer. It ends the history."""


class UniversalLaws(NamedTuple):
    calls_succeed: Law
    calls_end: Law
    follows_profile: Law


def universal_laws(contract: str) -> UniversalLaws:
    """The universal laws under one contract's name."""
    return UniversalLaws(
        Law(
            f"{contract}.calls-succeed",
            "safety",
            "A valid operation neither raises an exception nor ends the process.",
            premise="any operation",
            harm="crash",
        ),
        Law(
            f"{contract}.calls-end",
            "progress",
            "A valid operation returns.",
            premise="any operation",
            harm="stall",
        ),
        Law(
            f"{contract}.follows-profile",
            "policy",
            "An engine that claims a profile answers exactly as that profile does.",
            premise="an operation whose answer the profile fixes",
            harm="waste",
        ),
    )


def check_call(laws: UniversalLaws, operation: Any, observation: Any) -> Evidence:
    """Did the engine answer at all?"""
    yield from (laws.calls_succeed, laws.calls_end)
    name = operation_name(type(operation))
    match observation:
        case Raised(exception, message, where):
            text = ": ".join(filter(None, (exception, message))) + (where and f", at {where}")
            yield Violation(laws.calls_succeed, f"{name} raised {exception}", "an answer", text)
        case Crashed(how):
            yield Violation(laws.calls_succeed, f"{name} crashed", "an answer", how)
        case Hung():
            yield Violation(laws.calls_end, f"{name} hung", "an answer", "none in time")


def check_profile(laws: UniversalLaws, predicted: Any, observation: Any) -> Evidence:
    """Is the answer the profile's? A field marked optional is compared if the engine reports it.

    There is one cause, since the field in which a wrong choice first shows is a matter of chance.
    """
    yield laws.follows_profile
    for field in fields(predicted):
        expected, observed = getattr(predicted, field.name), getattr(observation, field.name)
        unreported = observed is None and field.metadata.get("optional", False)
        if field.compare and observed != expected and not unreported:
            shown = [sorted(v) if isinstance(v, frozenset) else v for v in (expected, observed)]
            texts = [f"{field.name} = {value}" for value in shown]
            yield Violation(laws.follows_profile, "another choice", texts[0], texts[1])
            return
