"""What the judge knows: the worker's memory, and what each client has been told."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Group, Memory, Table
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
    tables: FrozenMap[str, tuple[Table, ...]] = field(default_factory=FrozenMap)
    """The block tables of each request that the worker knows, one for each KV group."""
    memory: Memory = field(default_factory=Memory)
    encoded: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """The length of each encoder output in the worker."""
    may_have_withdrawn: bool = False
    """A request has been preempted by priority, perhaps after it was given its share of a plan."""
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

    def tables_of(self, request: str) -> Iterator[tuple[Group, Table]]:
        return zip(self.config.groups, self.tables[request], strict=True)
