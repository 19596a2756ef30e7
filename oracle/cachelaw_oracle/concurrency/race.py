"""What a contract's generator supplies for races: `RACE`, in `contracts.NAME.race`.

What is right in a race is the spec's to say, in `Contract.concurrency`.
"""

import importlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hypothesis.strategies import SearchStrategy

from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Plan
from cachelaw_spec import Contract


class Call(NamedTuple):
    process: str
    operation: Any
    pause_at: float | None = None
    """Pause after this share of the call. The other processes start then, and go as far as they
    can. At most one call of a round has this."""
    kill: bool = False
    """Kill the paused process where it stands, instead of resuming it."""


Round = tuple[Call, ...]
"""Each process makes its calls in turn, at the same time as the others make theirs."""


@dataclass(frozen=True, kw_only=True)
class Race:
    plans: Callable[[Any], SearchStrategy[Plan]]
    """traits -> plans"""
    rounds: Callable[[Plan, Sequence[Step]], SearchStrategy[Round]]
    """plan, the steps so far -> a round that is valid however its calls interleave"""
    pause_weights: Mapping[type, int]
    """How often each operation is the one to be paused."""
    tick: Callable[[Any], Round]
    """configuration -> a round that lets time pass, or an empty one if time changes nothing"""
    last_look: Callable[[Sequence[Step]], Round]
    """the steps so far -> a round that shows what the others have left"""
    playable: Callable[[Round, Sequence[Step]], Round]
    """round, the steps so far -> those of its calls that are sure to be valid. A round that is run
    again, or has been cut down, may come after other answers than it was written for."""
    share: float
    """How many histories to run for each of the generator's."""


def race_for(contract: Contract) -> Race | None:
    module = f"cachelaw_oracle.contracts.{contract.name}.race"
    return importlib.import_module(module).RACE if importlib.util.find_spec(module) else None
