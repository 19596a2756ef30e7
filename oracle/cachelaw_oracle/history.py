"""Histories and findings: plain data, which replays without Hypothesis."""

from dataclasses import dataclass
from typing import Any

from cachelaw_spec import Violation

Identity = tuple[str, str]
"""A law's name and a cause."""


@dataclass(frozen=True)
class Step:
    operation: Any
    observation: Any = None
    """None in a history that has been written down but not yet run."""


@dataclass(frozen=True)
class History:
    contract: str
    config: Any
    steps: tuple[Step, ...]

    @property
    def operations(self) -> tuple[Any, ...]:
        return tuple(step.operation for step in self.steps)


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
