"""What the judge knows: the worker's memory, and what each client has been told."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix.identity import Prompt
from cachelaw_spec.scheduler.model import Model
from cachelaw_spec.scheduler.operations import Config
from cachelaw_spec.scheduler.traits import Traits

Address = tuple[int, int]
"""A block, and an offset in it."""


class Slot(NamedTuple):
    prefix: Prompt
    """All that this KV was computed from."""
    mark: Literal["rejected draft", "before reset"] | None = None


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    model: Model = field(default_factory=Model)
    live: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The requests that have not ended, with how many tokens each has been delivered."""
    tables: FrozenMap[str, tuple[int, ...]] = field(default_factory=FrozenMap)
    """The block table of each request that the worker knows."""
    memory: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    encoded: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The length of each encoder output in the worker."""
    steps_without_work: int = 0
    steps_without_tokens: int = 0
    idle: bool = True
    """The engine has said that it has nothing to do, and nothing has arrived since."""
    failed: bool = False
    """The engine has stalled or gone wrong. All that followed would be the same fault again."""
