"""What a contract supplies for runs on real processes: `RACE`, in `contracts.NAME.race`."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations
from cachelaw_spec import Contract


@dataclass(frozen=True)
class Hold:
    """One call is paused on its way. The other processes start then, and go as far as they can."""

    process: str
    index: int
    """Which call of its script."""
    at: float
    """The share of the call that runs before the pause."""
    kill: bool = False
    """Kill the process where it stands, instead of resuming it."""


@dataclass(frozen=True)
class Round:
    """Scripts that run at the same time, each in the process of that name."""

    scripts: Mapping[str, Operations]
    hold: Hold | None = None


@dataclass(frozen=True, kw_only=True)
class Race:
    config: Callable[[Random], Any]
    rounds: Callable[[Random, Any, Any, Sequence[Step]], Iterator[Round]]
    """random, configuration, traits, the steps so far -> the rounds of one history. The steps grow
    after each round. Every script must be valid however the calls interleave."""
    share: float
    """How many histories to run for each of the generator's."""


def race_for(contract: Contract) -> Race | None:
    module = f"cachelaw_oracle.contracts.{contract.name}.race"
    return importlib.import_module(module).RACE if importlib.util.find_spec(module) else None
