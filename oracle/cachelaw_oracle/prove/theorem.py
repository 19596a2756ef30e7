"""Theorems and their proofs. A contract lists `THEOREMS` in `contracts.NAME.theorems`."""

import importlib
import importlib.util
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from cachelaw_spec import Contract, Law, Violation
from cachelaw_spec.contract import Evidence


class Unknowns(Protocol):
    """Hands out the values that a theorem is about, each under a name of its own."""

    def integer(self, name: str) -> int: ...

    def boolean(self, name: str) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Theorem:
    """Laws that hold for every value of some unknowns, and claims that fail for some."""

    name: str
    bounds: str
    """What is fixed, in words. The integers have no bound."""
    case: Callable[[Unknowns], Any]
    """unknowns -> the input, which is what a counterexample shows"""
    check: Callable[[Any], Evidence]
    """input -> what the spec's own functions make of it. It must be pure, and must not loop over
    an unknown. It may add, subtract, multiply, floor-divide, compare and take `min` and `max`."""
    proves: tuple[Law, ...] = ()
    refutes: tuple[Law, ...] = ()
    deep: bool = False
    """Tried only at deep effort."""

    @property
    def claims(self) -> tuple[Law, ...]:
        return self.proves + self.refutes


class Counterexample(NamedTuple):
    """It has been run on plain integers, so it does not rest on the solver."""

    case: Any
    violation: Violation


@dataclass
class Proof:
    theorem: Theorem
    paths: int = 0
    exercised: Counter[Law] = field(default_factory=Counter)
    """For each law, the paths on which its premise arose."""
    counterexamples: dict[Law, Counterexample] = field(default_factory=dict)
    gaps: set[str] = field(default_factory=set)
    """Why the paths explored may not be all. With any gap, nothing is proved."""

    def status(self, law: Law) -> Literal["proved", "refuted", "unproved"]:
        if law in self.counterexamples:
            return "refuted"
        return "proved" if self.exercised[law] and not self.gaps else "unproved"

    @property
    def problems(self) -> list[str]:
        """Each claim that did not turn out as the theorem says."""
        wanted = dict.fromkeys(self.theorem.proves, "proved")
        wanted |= dict.fromkeys(self.theorem.refutes, "refuted")
        return [
            f"{law.name} is {self.status(law)}, and should be {status}"
            for law, status in wanted.items()
            if self.status(law) != status
        ]

    @property
    def verdict(self) -> Literal["pass", "fail", "unknown"]:
        refuted = any(law in self.counterexamples for law in self.theorem.proves)
        return "pass" if not self.problems else "unknown" if self.gaps and not refuted else "fail"


def theorems_for(contract: Contract) -> tuple[Theorem, ...]:
    module = f"cachelaw_oracle.contracts.{contract.name}.theorems"
    if importlib.util.find_spec(module) is None:
        return ()
    return tuple(importlib.import_module(module).THEOREMS)
