"""Histories and findings: plain data, which replays without Hypothesis."""

from dataclasses import dataclass
from typing import Any

from cachelaw_spec import Violation

Identity = tuple[str, str]
"""A law's name and a cause."""


@dataclass(frozen=True)
class Span:
    """Where and when a call ran, in a history of several processes. Times only give an order."""

    process: str
    start: int
    end: int
    killed: bool = False
    """The process was killed in this call, which may or may not have taken effect."""

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end:
            raise ValueError("a span starts at 0 or later, and ends after it starts")


@dataclass(frozen=True)
class Step:
    operation: Any
    observation: Any = None
    """None in a history that has been written down but not yet run, and if nobody answered."""
    span: Span | None = None


@dataclass(frozen=True)
class History:
    contract: str
    config: Any
    steps: tuple[Step, ...]

    @property
    def operations(self) -> tuple[Any, ...]:
        return tuple(step.operation for step in self.steps)

    @property
    def concurrent(self) -> bool:
        """Whether this is a record of several processes, which can be judged but not run again."""
        return any(step.span for step in self.steps)


@dataclass(frozen=True)
class Finding:
    """A violation, and the history that ends with it."""

    violation: Violation
    history: History
    repeats: bool = True
    """False if a replay on a fresh engine did not show it again."""

    @property
    def identity(self) -> Identity:
        return self.violation.law.name, self.violation.cause
