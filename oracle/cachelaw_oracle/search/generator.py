"""What a contract supplies to the search, and small helpers for writing that."""

import functools
import importlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from hypothesis.strategies import DrawFn, SearchStrategy, sampled_from

from cachelaw_oracle.core.history import Step
from cachelaw_spec import Contract

Effort = Literal["quick", "standard", "deep"]
Operations = tuple[Any, ...]
Value = TypeVar("Value")


@dataclass(frozen=True)
class Plan:
    """What is fixed for one history."""

    config: Any
    features: frozenset[str] = frozenset()
    """The features that this history uses at all. Leaving some out lets the rest go deep."""


@dataclass(frozen=True)
class Generator:
    plans: Callable[[Any], SearchStrategy[Plan]]
    """traits -> plans"""
    moves: Callable[[Plan, Any, Sequence[Step]], SearchStrategy[Operations]]
    """plan, the judge's state, the steps so far -> the next operation, or a few that belong
    together. One that is not valid in its turn is left out."""
    moves_per_history: int
    standard_histories: int
    probes: Callable[[Any, Sequence[Step]], Iterable[Operations]] = lambda _state, _steps: ()
    """Ways to look into the cache after a history. Each gets a replay of its own, since looking
    disturbs."""
    simplify: Callable[[Any, Operations], Iterable[tuple[Any, Operations]]] = lambda _c, _o: ()
    """Simpler configurations and operations that the shrinker cannot reach field by field."""
    subjects_at_full_effort: int | None = None
    """If an engine has more subjects than this, they share the histories of this many."""
    histories_per_config: Callable[[Any], int] = lambda _traits: 1
    """traits -> how many histories in a row share a configuration. Above 1, a configuration is
    costly to set up, and so the shrinker leaves it as it is."""
    opens: Callable[[Any, Any], bool] = lambda _traits, _config: True
    """traits, configuration -> whether the shrinker may ask such an engine for it"""
    shrink_replays: int = 3000
    """The most replays that are spent on one history of a finding."""
    shrink_steps: float = math.inf
    """A subject's findings share so many steps of replays, or as many as its search took."""
    witnesses: int = 3
    """How many histories of each finding are shrunk. One alone may stop short of the minimum."""

    def histories(self, effort: Effort, subjects: int = 1) -> int:
        """How many each of an engine's subjects gets."""
        shares: Mapping[Effort, float] = {"quick": 0.1, "standard": 1, "deep": 20}
        part = min(1, (self.subjects_at_full_effort or subjects) / subjects)
        return round(self.standard_histories * shares[effort] * part)


def generator_for(contract: Contract) -> Generator:
    generator: Generator = importlib.import_module(
        f"cachelaw_oracle.contracts.{contract.name}"
    ).GENERATOR
    return generator


@functools.cache
def _indices(count: int) -> SearchStrategy[int]:
    # Building a strategy costs several times more than drawing from it.
    return sampled_from(range(count))


def pick(draw: DrawFn, options: Sequence[Value]) -> Value:
    """One of the options. Repeat an option to give it more weight."""
    return options[draw(_indices(len(options)))] if len(options) > 1 else options[0]


def one_in(draw: DrawFn, count: int) -> bool:
    return draw(_indices(count)) == count - 1
