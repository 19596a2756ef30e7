"""What the judge remembers: the requests, the engine's tables, and a shadow of the KV memory."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cachelaw_spec.contract import Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Address, Fault, Group, Memory, Prompt, Slot, Table, describe
from cachelaw_spec.prefix.config import Config
from cachelaw_spec.prefix.operations import Copy, Key
from cachelaw_spec.prefix.traits import Traits

Name = tuple[int, Prompt]
"""What a full block is looked up by: its group's number, and the prefix that decides its KV."""

Origin = Literal["prompt", "decoded"]
"""Whether a block depends on the prompt alone, or on decoded tokens too."""


@dataclass(frozen=True)
class Request:
    """A request that has been admitted and has not finished."""

    content: Prompt
    """The prompt, followed by the tokens decoded so far."""
    prompt_length: int
    running: bool = True
    """False while preempted."""
    computed: int = 0
    """Leading tokens that were hit, or written by an earlier forward pass."""
    scheduled: int = 0
    """Leading tokens that will be computed once the next forward pass has run."""
    drafts: tuple[int, ...] = ()
    """Draft tokens that the next forward pass writes after those."""
    external: int = 0
    """Leading tokens that a connector had at its admission."""
    loading: bool = False
    """Those have yet to arrive, and it sits the next forward pass out."""
    computed_at_reset: int | None = None
    """Set if it ran on through a reset. All that it computes from such KV is as stale."""

    @property
    def in_flight(self) -> bool:
        """Whether it has been given slots that no forward pass has written yet."""
        return self.scheduled > self.computed

    @property
    def position(self) -> int:
        """The first that it has to compute itself."""
        return max(self.computed, self.external)


class Read(NamedTuple):
    """A slot that a request takes over from another."""

    address: Address
    found: Slot | None
    wanted: Slot
    """What it would have computed there itself."""
    fault: Fault | None

    def breaks(self, law: Law, cause: str, parts: frozenset[str] = frozenset()) -> Violation:
        """This read in words."""
        (block, offset), expected = self.address, f"KV of {describe(self.wanted.prefix)}"
        if self.found is None:
            observed = f"nothing has written slot {offset} of block {block}, or is about to"
            return Violation(law, cause, expected, observed)
        if not (self.fault and self.fault.parts):  # It has the right prefix, and still won't do.
            expected = "a miss"
        observed = f"block {block} holds {self.found.writer}'s KV of {describe(self.found.prefix)}"
        return Violation(law, cause, expected, observed, parts)


class Announced(NamedTuple):
    """What a consumer of events knows about a key."""

    copies: int = 0
    prefixes: frozenset[Prompt] = frozenset()
    """It stands for one of these. Tokens alone do not always tell requests apart."""


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    media_lengths: FrozenMap[str, int] = field(default_factory=FrozenMap)

    # What the engine has reported.
    tables: FrozenMap[str, tuple[Table, ...]] = field(default_factory=FrozenMap)
    """For each request that holds anything, the table of each group."""
    free_blocks: int | None = None
    left_in_flight: frozenset[int] = frozenset()
    """The blocks of requests that left before their pass, and both ends of a copy within the pool.
    They may be kept until the pass has run."""
    footprints: tuple[int, ...] = ()
    announced: FrozenMap[tuple[int, Key], Announced] = field(default_factory=FrozenMap)
    """By group and key."""

    # What is in the blocks.
    memory: Memory = field(default_factory=Memory)
    planned: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    """What the next forward pass writes."""
    overwritten: FrozenMap[Prompt, frozenset[int]] = field(default_factory=FrozenMap)
    """The blocks that once held each prefix."""
    copies: tuple[Copy, ...] = ()
    """The copies that no forward pass has waited for yet."""

    # What the engine cannot have evicted.
    published: FrozenMap[Name, Origin] = field(default_factory=FrozenMap)
    """The blocks that it has had to make visible. They are all there unless `under_pressure`."""
    computed_once: FrozenMap[tuple[int, ...], bool] = field(default_factory=FrozenMap)
    """For the tokens of each whole-block prefix: only one block was ever given to them."""
    blocks_taken: int = 0
    """How many blocks it has handed out to be written since the last reset."""
    under_pressure: bool = False
    """It may have had to evict since the last reset."""

    def running(self) -> dict[str, Request]:
        return {name: request for name, request in self.requests.items() if request.running}

    def with_request(self, name: str, request: Request) -> "State":
        return replace(self, requests=self.requests.updated({name: request}))

    def table(self, name: str, group: Group) -> Table:
        return self.tables[name][group.number] if name in self.tables else ()

    def blocks_of(self, name: str) -> list[int]:
        return [each for table in self.tables.get(name, ()) for each in table if each is not None]

    def held_blocks(self, except_by: str | None = None) -> set[int]:
        tables = [table for name, own in self.tables.items() if name != except_by for table in own]
        return {block for table in tables for block in table if block is not None}

    def held_in_pool(self) -> set[int]:
        """The held blocks, without the slots of a separate pool of states."""
        if not self.config.state_slots:
            return self.held_blocks()
        tables = [own[g.number] for own in self.tables.values() for g in self.config.pooled_groups]
        return {block for table in tables for block in table if block is not None}

    def addresses(self, name: str, group: Group, start: int, end: int) -> dict[int, Address]:
        """Where a request keeps the positions from `start` to `end`, as far as it has blocks."""
        return group.addresses(self.table(name, group), start, end)

    def slot_at(self, address: Address) -> Slot | None:
        """What the next forward pass finds there. It writes each layer's KV before it attends."""
        return self.planned.get(address) or self.memory.device.get(address)

    def found_by(self, group: Group, address: Address) -> Slot | None:
        """The same for a group of any kind. A state is read before the pass has written."""
        return self.memory.device.get(address) if group.updates_in_place else self.slot_at(address)


def start(config: Config, traits: Traits) -> State:
    sizes = tuple(group.slots_per_block for group in config.kv_groups)
    return State(config, traits, memory=Memory(slots_per_block=sizes))
