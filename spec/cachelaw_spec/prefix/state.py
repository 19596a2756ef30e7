"""What the judge remembers: the requests, the engine's tables, and a shadow of the KV memory."""

from dataclasses import dataclass, field

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix.identity import Prompt
from cachelaw_spec.prefix.operations import Config, Copy
from cachelaw_spec.prefix.traits import Traits

Address = tuple[int, int]
"""A block, and an offset within it."""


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
    computed_at_reset: int | None = None
    """Set if it ran on through a reset. All that it computes from such KV is as stale."""

    @property
    def in_flight(self) -> bool:
        return self.scheduled > self.computed


@dataclass(frozen=True)
class Slot:
    """One token's KV, represented by the prefix that it was computed from."""

    prefix: Prompt
    writer: str
    draft: bool = False
    before_reset: bool = False


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    media_lengths: FrozenMap[str, int] = field(default_factory=FrozenMap)

    # What the engine last reported.
    tables: FrozenMap[str, tuple[int, ...]] = field(default_factory=FrozenMap)
    free_blocks: int | None = None
    left_in_flight: frozenset[int] = frozenset()
    """The blocks of requests that left before their pass. They may be kept until it has run."""
    footprints: tuple[int, ...] = ()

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
    visible: FrozenMap[Prompt, str] = field(default_factory=FrozenMap)
    """The whole-block prefixes that must hit, each with its kind: "prompt" or "decoded"."""
    made_once: FrozenMap[tuple[int, ...], bool] = field(default_factory=FrozenMap)
    """For the tokens of each whole-block prefix: only one block was ever given to them."""
    blocks_taken: int = 0
    under_pressure: bool = False
    """The engine may have had to evict since the last reset."""


def running(state: State) -> dict[str, Request]:
    return {name: request for name, request in state.requests.items() if request.running}


def held_blocks(state: State, except_by: str | None = None) -> set[int]:
    return {block for name, table in state.tables.items() if name != except_by for block in table}


def addresses(state: State, name: str, start: int, end: int) -> dict[int, Address]:
    """Where a request keeps the positions from `start` to `end`, as far as its table goes."""
    table, size = state.tables.get(name, ()), state.config.block_size
    positions = range(start, min(end, len(table) * size))
    return {position: (table[position // size], position % size) for position in positions}


def read(state: State, address: Address) -> Slot | None:
    """What the next forward pass finds there. It writes each layer's KV before it attends."""
    return state.planned.get(address) or state.written.get(address)
