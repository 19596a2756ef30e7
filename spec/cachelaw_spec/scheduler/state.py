"""What the judge knows: the worker's memory, and what each client has been told."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Group, Memory, Slot, Table, Tier
from cachelaw_spec.scheduler.config import Config
from cachelaw_spec.scheduler.operations import Action, Arrive
from cachelaw_spec.scheduler.sampling import Sampler
from cachelaw_spec.scheduler.traits import Traits

Origin = Literal["loaded", "failed", "source changed", "target written"]
"""How a transfer left a block: in good order, or with one of three kinds of trouble."""


class Pending(NamedTuple):
    """A transfer that has started, with what each block at its two ends held then."""

    action: Action
    sources: tuple[FrozenMap[int, Slot], ...]
    targets: tuple[FrozenMap[int, Slot], ...]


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
    state_columns: FrozenMap[str, tuple[int, ...]] = field(default_factory=FrozenMap)
    """For each state group, the entry of a running request's table that has its state."""
    pending: FrozenMap[int, Pending] = field(default_factory=FrozenMap)
    """The transfers that have not ended, by number and oldest first."""
    origins: FrozenMap[tuple[Tier, int], Origin] = field(default_factory=FrozenMap)
    """The blocks that a transfer was the last to write."""
    has_transferred: bool = False
    """Some transfer has started."""
    failed_loads: frozenset[str] = frozenset()
    """The requests for which a load has failed."""
    sessions: frozenset[str] = frozenset()
    """The sessions that have had their answer, and wait for more input."""
    overruns: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """How many plans have had work for a request since it ended."""
    keeps_tables: bool = False
    """Some work has come without its whole table, so the worker must remember requests."""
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
        """Each group, with the request's table in it."""
        return zip(self.config.groups, self.tables[request], strict=True)

    def attention_tables_of(self, request: str) -> Iterator[tuple[Group, Table]]:
        """The same for the groups that keep a slot for each position."""
        return (pair for pair in self.tables_of(request) if not pair[0].updates_in_place)


def start(config: Config, traits: Traits) -> State:
    """An engine that has just been built."""
    memory = Memory(slots_per_block=tuple(group.slots_per_block for group in config.groups))
    return State(config, traits, memory=memory)
