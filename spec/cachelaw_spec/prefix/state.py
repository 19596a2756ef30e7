"""What the judge remembers: the requests, the engine's tables, and a shadow of the KV memory."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt
from cachelaw_spec.prefix.operations import Config, Copy, Key, Table
from cachelaw_spec.prefix.traits import Traits

Address = tuple[int, int]
"""A block, and an offset within it."""

Name = tuple[int, Prompt]
"""What a full block is looked up by: its group, and the text that its KV depends on."""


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
    supplied: int = 0
    """Where the tokens end that a connector supplied at its admission."""
    loading: bool = False
    """Those have yet to arrive, and it sits the next forward pass out."""
    computed_at_reset: int | None = None
    """Set if it ran on through a reset. All that it computes from such KV is as stale."""

    @property
    def in_flight(self) -> bool:
        return self.scheduled > self.computed

    @property
    def position(self) -> int:
        """The first that it has to compute itself."""
        return max(self.computed, self.supplied)


class Slot(NamedTuple):
    """One token's KV, represented by the prefix that it was computed from."""

    prefix: Prompt
    writer: str
    draft: bool = False
    before_reset: bool = False
    group: int = 0
    ahead: Prompt | None = None
    """With a draft model: the prefix and its lookahead, as far as that has been decoded."""


@dataclass(frozen=True)
class Announced:
    """What a consumer of events knows about a key."""

    copies: int
    texts: frozenset[Prompt]
    """What it stands for: one of these. Tokens alone do not always tell requests apart."""


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    media_lengths: FrozenMap[str, int] = field(default_factory=FrozenMap)

    # What the engine last reported.
    tables: FrozenMap[str, tuple[Table, ...]] = field(default_factory=FrozenMap)
    """For each request that holds anything, the table of each group."""
    free_blocks: int | None = None
    left_in_flight: frozenset[int] = frozenset()
    """The blocks of requests that left before their pass. They may be kept until it has run."""
    footprints: tuple[int, ...] = ()
    announced: FrozenMap[tuple[int, Key], Announced] = field(default_factory=FrozenMap)
    """By group and key."""

    # The shadow memory.
    written: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    planned: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    """What the next forward pass writes."""
    overwritten: FrozenMap[Prompt, frozenset[int]] = field(default_factory=FrozenMap)
    """The blocks that once held each prefix."""
    host: FrozenMap[Address, Slot] = field(default_factory=FrozenMap)
    copies: tuple[Copy, ...] = ()
    """The copies that no forward pass has waited for yet."""

    # What the engine owes.
    visible: FrozenMap[Name, str] = field(default_factory=FrozenMap)
    """The blocks that must be there to hit, each with its kind: "prompt" or "decoded"."""
    made_once: FrozenMap[tuple[int, ...], bool] = field(default_factory=FrozenMap)
    """For the tokens of each whole-block prefix: only one block was ever given to them."""
    blocks_taken: int = 0
    under_pressure: bool = False
    """The engine may have had to evict since the last reset."""


def running(state: State) -> dict[str, Request]:
    return {name: request for name, request in state.requests.items() if request.running}


def table_of(state: State, name: str, group: int) -> Table:
    return state.tables[name][group] if name in state.tables else ()


def blocks_of(state: State, name: str) -> list[int]:
    return [block for table in state.tables.get(name, ()) for block in table if block is not None]


def held_blocks(state: State, except_by: str | None = None) -> set[int]:
    return {block for name in state.tables if name != except_by for block in blocks_of(state, name)}


def addresses(state: State, name: str, start: int, end: int, group: int = 0) -> dict[int, Address]:
    """Where a request keeps the positions from `start` to `end`, as far as it has blocks."""
    table, size = table_of(state, name, group), state.config.block_size
    return {
        position: (block, position % size)
        for position in range(start, min(end, len(table) * size))
        if (block := table[position // size]) is not None
    }


def read(state: State, address: Address) -> Slot | None:
    """What the next forward pass finds there. It writes each layer's KV before it attends."""
    return state.planned.get(address) or state.written.get(address)
