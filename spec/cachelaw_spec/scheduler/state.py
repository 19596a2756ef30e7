"""What the judge knows: the worker's memory, and what each client has been told."""

from dataclasses import dataclass, field

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Memory, Table
from cachelaw_spec.scheduler.operations import Arrive, Config
from cachelaw_spec.scheduler.sampling import Sampler
from cachelaw_spec.scheduler.traits import Traits


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    sampler: Sampler = field(default_factory=Sampler)
    live: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The requests that have not ended, with how many tokens each has been delivered."""
    tables: FrozenMap[str, Table] = field(default_factory=FrozenMap)
    """The block table of each request that the worker knows."""
    memory: Memory = field(default_factory=Memory)
    encoded: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The length of each encoder output in the worker."""
    steps_without_work: int = 0
    steps_without_tokens: int = 0
    idle: bool = True
    """The engine has said that it has nothing to do, and nothing has arrived since."""
    failed: bool = False
    """The engine has stalled or gone wrong. All that followed would be the same fault again."""

    @property
    def arrivals(self) -> FrozenMap[str, Arrive]:
        """Every request that has arrived, ended ones too."""
        return self.sampler.arrivals
