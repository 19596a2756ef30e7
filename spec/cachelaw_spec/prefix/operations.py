"""What a scheduler asks of the cache, and what it sees in return.

`Admit`, `Advance`, `Extend` and `Resume` give a request slots for the next forward pass. `Commit`
says that the pass ran, for every request that was given slots since the last one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cachelaw_spec.kv import Prompt

MAX_POOL_TOKENS = 65_536
MAX_GROUPS = 16

Table = tuple[int | None, ...]
"""A block for each `block_size` positions. None stands for one that lies behind a window."""

Key = int | str


@dataclass(frozen=True)
class Config:
    """A pool of `num_blocks` usable blocks. Blocks that an engine reserves come on top."""

    block_size: int
    num_blocks: int
    host_blocks: int = 0
    """The size of the host tier, for an engine with the trait `host_tier`."""
    whole_prompt_must_fit: bool = False
    """Refuse a new request unless all of it fits, for an engine with `gates_whole_prompts`."""
    events: bool = False
    """Report KV events, for an engine with the trait `events`."""
    windows: tuple[int | None, ...] = (None,)
    """For each KV group, how many positions its attention spans, the query's own included.
    None is full attention. Others than the default must fit one of the trait's `layouts`."""
    sparse_windows: bool = False
    """Window groups need only cache what the same prompt would read if it came again."""
    lookahead: int = 0
    """A draft model's KV at a position depends on this many tokens after it, and it needs as many
    slots beyond each allocation, up to the trait `max_lookahead`."""

    def __post_init__(self) -> None:
        if min(self.block_size, self.num_blocks) < 1 or self.pool_tokens > MAX_POOL_TOKENS:
            raise ValueError(f"a pool holds from 1 to {MAX_POOL_TOKENS} tokens")
        if min(self.host_blocks, self.lookahead) < 0:
            raise ValueError("host_blocks and lookahead cannot be negative")
        if not 1 <= len(self.windows) <= MAX_GROUPS:
            raise ValueError(f"there are from 1 to {MAX_GROUPS} groups")
        if any(window is not None and window < 2 for window in self.windows):
            raise ValueError("a window spans at least 2 positions")

    @property
    def pool_tokens(self) -> int:
        return self.block_size * self.num_blocks

    @property
    def groups(self) -> range:
        return range(len(self.windows))

    def blocks_for(self, num_tokens: int) -> int:
        return -(-num_tokens // self.block_size)

    def first_read(self, group: int, position: int) -> int:
        """The earliest position whose KV a group reads in order to compute this one."""
        window = self.windows[group]
        return 0 if window is None else max(0, position - window + 1)

    def blocks_behind(self, group: int, position: int) -> int:
        """How many leading blocks a group never reads again from this position on."""
        return self.first_read(group, position) // self.block_size


@dataclass(frozen=True)
class Admit:
    """Look a new prompt up, and give slots to the hit and up to `chunk` tokens more (None: all)."""

    request: str
    prompt: Prompt
    chunk: int | None = None
    priority: int = 0
    """How much its blocks are worth keeping, for an engine with `priorities`. Higher is more."""
    external: int = 0
    """A connector has the KV of this many leading tokens, and supplies those beyond the hit."""
    delayed: bool = False
    """If it supplies any, they arrive with the next commit, and nothing is computed until then."""


@dataclass(frozen=True)
class Advance:
    """Give slots to up to `chunk` more of the tokens that the request has yet to compute."""

    request: str
    chunk: int | None = None


@dataclass(frozen=True)
class Extend:
    """Append decoded `tokens`, which stay even if refused, and give slots to them and `drafts`."""

    request: str
    tokens: tuple[int, ...]
    drafts: tuple[int, ...] = ()


@dataclass(frozen=True)
class Commit:
    """The forward pass ran, and wrote every slot given out for it."""


@dataclass(frozen=True)
class Release:
    """The request finished. Its blocks are worth keeping."""

    request: str


@dataclass(frozen=True)
class Abort:
    """The request was cancelled, perhaps before its forward pass or while preempted."""

    request: str


@dataclass(frozen=True)
class Preempt:
    """The request gives up its blocks, perhaps before its forward pass, and keeps its tokens."""

    request: str


@dataclass(frozen=True)
class Resume:
    """Admit a preempted request again, with its prompt and all that it has decoded."""

    request: str
    chunk: int | None = None
    external: int = 0
    delayed: bool = False


@dataclass(frozen=True)
class Reset:
    """Forget everything cached, as after a change of weights."""


Allocation = Admit | Advance | Extend | Resume
Operation = Allocation | Commit | Release | Abort | Preempt | Reset


@dataclass(frozen=True)
class Copy:
    """A whole block goes to a host slot (`offload`), comes from one (`load`), or stays `within`."""

    kind: Literal["offload", "load", "within"]
    source: int
    target: int


@dataclass(frozen=True)
class Event:
    """Blocks of a group can now be hit (`stored`), or no longer (`removed`); or none can."""

    kind: Literal["stored", "removed", "cleared"]
    keys: tuple[Key, ...] = ()
    """The engine's own name for the contents of each block."""
    parent: Key | None = None
    """For `stored`: the key of the block before the first, unless the text begins here."""
    tokens: tuple[int, ...] = ()
    """For `stored`: the tokens of those blocks."""
    group: int = 0


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The cache after an operation."""

    refused: bool = False
    """An allocation or a reset was turned down."""
    hit_tokens: int = 0
    """For `Admit` and `Resume`: how many leading tokens the cache itself has."""
    tables: Mapping[str, Table]
    """The block table of every running request. Any integers will do as block ids."""
    other_tables: tuple[Mapping[str, Table], ...] = ()
    """The same for each KV group after the first."""
    free_blocks: int | None = field(default=None, metadata={"optional": True})
    """How many blocks no request holds, cached ones included, if the engine keeps count."""
    copies: tuple[Copy, ...] = ()
    """The copies that this operation started, in order."""
    copies_in_flight: int = 0
    """For `Commit`: how many of the latest copies the forward pass did not wait for."""

    # Measurements. They are no part of the answer, so a profile does not predict them.
    events: tuple[Event, ...] = field(default=(), compare=False)
    """The KV events since the last operation, in order."""
    read_back: Mapping[str, tuple[int, ...]] | None = field(default=None, compare=False)
    """For `Commit`: the `stamp` in real memory at each position of each request in the pass."""
    new_objects: int | None = field(default=None, compare=False)
    """For `Advance` and `Extend`: the objects left for the collector, the result included."""
    request_lingers: bool | None = field(default=None, compare=False)
    """For `Release` and `Abort`: the engine's request outlived the adapter's last reference."""
    footprint: int | None = field(default=None, compare=False)
    """When the last request leaves a full pool: the references that the cache can reach."""
    stranded_bytes: int | None = field(default=None, compare=False)
    """When the last request leaves: bytes of the index's arrays that no slice of them covers."""
