"""What a contract supplies to the explorer: `SCOPES`, in `contracts.NAME.scopes`."""

import importlib
import importlib.util
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cachelaw_oracle.core.history import Step
from cachelaw_spec import Contract, Judgement, Law


@dataclass(frozen=True)
class Monitor:
    """A further judge, with a memory of its own, for a claim that is not one of the contract's."""

    law: Law
    start: Any
    judge: Callable[[Any, Any, Any], Judgement]
    """memory, operation, observation -> memory, violations, premises met"""


@dataclass(frozen=True, kw_only=True)
class Scope:
    """A profile in a small world. Every law that its traits support must be exercised there.

    The states of the profile and of the judge must be hashable. The callables get the judge's.
    """

    name: str
    bounds: str
    """What `operations` offers, in words."""
    profile: str
    config: Any
    traits: Any
    operations: Callable[[Any], Iterable[Any]]
    """state -> what to try next. Those that are not valid there are left out."""
    equals: str | None = None
    """Another profile, which has to give the same answers."""
    max_steps: int | None = None
    """The length of the longest history, for a world that would otherwise have no end."""
    sometimes: Mapping[str, Callable[[Any, Step, Any], bool]] = field(default_factory=dict)
    """state, step, next state -> whether this is something that has to happen somewhere."""
    recoverable: Mapping[str, Callable[[Any], bool]] = field(default_factory=dict)
    """state -> whether this is a kind of state that has to stay within reach from every other."""
    drastic: tuple[type, ...] = ()
    """The operations that do not count as a way to reach those."""
    breaks: tuple[Law, ...] = ()
    """The laws that the profile is known to break here. It is a failure if one holds."""
    idle: tuple[Law, ...] = ()
    """The laws whose premise cannot arise here. Another scope has to exercise them."""
    monitor: Monitor | None = None
    view: Callable[[Any, Any], Hashable] | None = None
    """the judge's state, the profile's -> what matters of them. Of the states with one view, only
    the first is explored, so they must have the same futures but for names."""
    deep: bool = False
    """Explored only at deep effort."""
    contract: Contract | None = None
    """What to explore in place of the listing contract: the steps inside its operations."""

    def __post_init__(self) -> None:
        if self.recoverable and self.max_steps is not None:
            raise ValueError("what stays within reach cannot be decided with a limit of steps")


def scopes_for(contract: Contract) -> tuple[Scope, ...]:
    module = f"cachelaw_oracle.contracts.{contract.name}.scopes"
    return tuple(importlib.import_module(module).SCOPES) if importlib.util.find_spec(module) else ()
