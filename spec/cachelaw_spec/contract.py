"""The shape that every contract has. The oracle and the command line know only this."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

from cachelaw_spec.concurrency import Concurrency
from cachelaw_spec.renaming import formerly

Level = Literal["safety", "progress", "policy", "advisory"]
Harm = Literal["wrong-data", "crash", "stall", "leak", "waste"]
"""What the user of an engine suffers, worst first."""
Value = TypeVar("Value")


@dataclass(frozen=True)
class Law:
    """A named claim in one sentence."""

    name: str
    level: Level
    claim: str
    premise: str
    """The situation that puts the claim to the test. A run counts how often it arose."""
    needs: str | None = None
    """A trait that must be true for the law to apply."""
    harm: Harm = "wrong-data"
    """What follows when it is broken."""


@dataclass(frozen=True)
class Violation:
    """One step breaking one law."""

    law: Law
    cause: str
    """Short and stable: with the law, it identifies a finding across seeds and releases."""
    expected: str
    observed: str
    parts: frozenset[str] = frozenset()
    """The ingredients of a cause that has several, such as the fields that a key left out."""


def in_circumstances(violation: Violation, circumstances: tuple[str, ...]) -> Violation:
    """Add the first to the cause. All are parts, so one that does not matter makes no finding."""
    cause = ", ".join((violation.cause, *circumstances[:1]))
    return replace(violation, cause=cause, parts=frozenset((violation.cause, *circumstances)))


class Judgement(NamedTuple):
    """What a judge makes of one step."""

    state: Any
    violations: tuple[Violation, ...]
    exercised: frozenset[Law]


Evidence = Iterable[Law | Violation]
"""What a check yields: a law whose premise arose, or a violation."""


def judgement(state: Any, evidence: Evidence) -> Judgement:
    """Collect the evidence of a step. A broken law has also been exercised."""
    items = tuple(evidence)
    violations = tuple(item for item in items if isinstance(item, Violation))
    laws = frozenset(item.law if isinstance(item, Violation) else item for item in items)
    return Judgement(state, violations, laws)


@dataclass(frozen=True)
class Profile:
    """A deterministic model of the choices that one engine makes."""

    summary: str
    traits: Any
    start: Callable[[Any], Any]
    """configuration -> state"""
    step: Callable[[Any, Any], tuple[Any, Any]]
    """state, operation -> state, observation"""
    binds: Callable[[Any], bool] = lambda _state: True
    """False in a state reached by a choice that even engines with this profile may make freely."""
    is_variant: bool = False
    """It is another profile with one choice changed, so a few vectors are enough."""


@formerly(objection="why_invalid")
@dataclass(frozen=True)
class Contract:
    """One kind of cache."""

    name: str
    summary: str
    config: type
    traits: type
    operations: Mapping[type, type]
    """Each operation, and the observation that answers it."""
    laws: tuple[Law, ...]
    start: Callable[[Any, Any], Any]
    """configuration, traits -> state"""
    why_invalid: Callable[[Any, Any], str | None]
    """state, operation -> why a caller may not do this now, or None if it may"""
    judge: Callable[[Any, Any, Any], Judgement]
    """state, operation, observation -> state, violations, premises met"""
    profiles: Mapping[str, Profile]
    circumstances: Callable[[Any, Any], tuple[str, ...]] = lambda _state, _operation: ()
    """state, operation -> what is most unusual about this call, and then every lesser thing that
    could be. It tells apart two faults that raise the same exception in the same operation."""
    concurrency: Concurrency | None = None
    """For a cache that several processes can use at once."""


def trait(
    default: Value,
    meaning: str,
    duty: str | None = None,
    waives: tuple[str, ...] = (),
    *,
    added: bool = False,
) -> Value:
    """Declare a field of a contract's traits.

    `duty` is what the engine's caller must do when the trait is not at its default, because the
    judge then excuses something that a safety law forbids. `waives` names those laws. A trait that
    is `added` is left out of messages at its default, since older programs do not know it.
    """
    metadata = {"meaning": meaning, "duty": duty, "waives": waives, "added": added}
    return field(default=default, metadata=metadata)


def operation_name(kind: type) -> str:
    """The name of an operation on the wire, in a history and as an adapter's method."""
    return re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).lower()


def is_offered(kind: type, traits: Any) -> bool:
    """Whether a cache has an operation. An optional one names its trait in `needs`."""
    return not hasattr(kind, "needs") or bool(getattr(traits, kind.needs))
