"""What is fixed for the life of one cache: its pool, and the model's layers."""

from dataclasses import dataclass, field
from functools import cached_property

from cachelaw_spec.kv import Group, Layers, attention_groups, groups_of

MAX_POOL_TOKENS = 65_536
MAX_GROUPS = 16
ADDED = {"added": True}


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
    layers: tuple[Layers, ...] = field(default=(), metadata=ADDED)
    """In place of `windows`: groups of any kind and block size, as one of the trait's `models`."""
    state_slots: int = field(default=0, metadata=ADDED)
    """The size of the pool that state groups have to themselves, if the traits say so."""

    def __post_init__(self) -> None:
        if min(self.block_size, self.num_blocks) < 1 or self.pool_tokens > MAX_POOL_TOKENS:
            raise ValueError(f"a pool holds from 1 to {MAX_POOL_TOKENS} tokens")
        if min(self.host_blocks, self.lookahead, self.state_slots) < 0:
            raise ValueError("host_blocks, lookahead and state_slots cannot be negative")
        if self.layers and (self.windows != (None,) or self.events):
            raise ValueError("layers go with neither windows nor events")
        if not 1 <= len(self.layers or self.windows) <= MAX_GROUPS:
            raise ValueError(f"there are from 1 to {MAX_GROUPS} groups")
        if any(window is not None and window < 2 for window in self.windows):
            raise ValueError("a window spans at least 2 positions")

    @property
    def pool_tokens(self) -> int:
        return self.block_size * self.num_blocks

    @property
    def groups(self) -> range:
        return range(len(self.layers or self.windows))

    @cached_property
    def kv_groups(self) -> tuple[Group, ...]:
        """The kind of each group. The rest of the spec asks these, and not the settings."""
        common = {"block_size": self.block_size, "lookahead": self.lookahead}
        return groups_of(self.layers, **common) or attention_groups(self.windows, **common)

    @cached_property
    def attention_groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self.kv_groups if not group.updates_in_place)

    @cached_property
    def state_groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self.kv_groups if group.updates_in_place)

    @property
    def pooled_groups(self) -> tuple[Group, ...]:
        """The groups whose blocks are among the `num_blocks`."""
        return self.attention_groups if self.state_slots else self.kv_groups

    def blocks_for(self, num_tokens: int) -> int:
        return -(-num_tokens // self.block_size)

    def first_read(self, group: int, position: int) -> int:
        """The earliest position whose KV a group reads in order to compute this one."""
        return self.kv_groups[group].first_read(position)

    def blocks_behind(self, group: int, position: int) -> int:
        """How many leading blocks a group never reads again from this position on."""
        return self.kv_groups[group].blocks_behind(position)
