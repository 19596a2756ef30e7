"""What an engine is built with: its model's KV groups, its memory, and the limits of a step."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

from cachelaw_spec.kv import Group, Layers, groups_of

MAX_POOL_TOKENS = 1024
MAX_GROUPS = 8
Value = TypeVar("Value")


def added(default: Value) -> Value:
    """A field that is left off the wire at its default, since older programs do not know it."""
    return field(default=default, metadata={"added": True})


def blocks_to_run(groups: tuple[Group, ...], block_size: int, max_drafts: int, length: int) -> int:
    """How many blocks are surely enough for one request of this length, alone in the pool.

    A state needs an old and a new block, one checkpoint, and one for each draft. A hit that ends
    inside a larger block needs that block and its copy.
    """
    return sum(
        (3 + max_drafts if group.updates_in_place else group.blocks_for(length))
        + (group.block_size > block_size)
        for group in groups
    )


@dataclass(frozen=True)
class Config:
    """A pool of `num_blocks` usable blocks, which one request may fill, and a step's limits.

    `max_length`, the most tokens in a request, is `block_size * num_blocks` with one group of full
    attention. With other `layers`, it is what the pool has room for in all groups.
    """

    block_size: int
    num_blocks: int
    token_budget: int
    """The most tokens that one step computes, drafts included."""
    max_requests: int
    """The most requests in one step."""
    max_chunk: int = 0
    """A hint: the most tokens that one request should compute in a step. 0 means no limit."""
    priorities: bool = False
    """Serve requests by `priority`, and not in their order of arrival."""
    plans_in_flight: int = 1
    """Above 1, the scheduler makes a plan before it has the results of the last."""
    max_drafts: int = 0
    """How many draft tokens the worker proposes after each token that it samples."""
    whole_prompt_must_fit: bool = False
    """A hint: start a request only if there is room for all its chunks."""
    max_item_tokens: int = 0
    """The length of the largest media item. 0 means a model without an encoder."""
    requested_encoder_cache: int = 0
    """In embeddings. 0 means `token_budget`."""
    whole_items: bool = False
    """No step may end inside a media item."""
    layers: tuple[Layers, ...] = added((Layers(),))
    """The KV groups, which all take their blocks from the one pool."""
    sparse_groups: bool = added(False)
    """A hint: other groups than full attention cache only what the same prompt would read again."""
    max_loras: int = added(0)
    """The most LoRA adapters in one step. 0 means a model without any."""
    host_blocks: int = added(0)
    """A hint: how many blocks the host tier has. 0 means none."""
    fails_requests: bool = added(False)
    """A request whose load fails may end with an error. Otherwise it is computed instead."""
    options: tuple[str, ...] = added(())
    """The engine's own switches that are on, from its trait `options`. No law depends on them."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_GROUPS:
            raise ValueError(f"there are from 1 to {MAX_GROUPS} KV groups")
        if min(self.block_size, self.num_blocks) < 1 or not 2 <= self.max_length <= MAX_POOL_TOKENS:
            raise ValueError(f"a pool holds from 2 to {MAX_POOL_TOKENS} tokens")
        if not 1 <= self.max_requests <= self.token_budget or self.plans_in_flight < 1:
            raise ValueError("there is room for a plan, a request, and a token for each request")
        sizes = (self.max_chunk, self.max_drafts, self.max_item_tokens)
        if (
            min(*sizes, self.requested_encoder_cache, self.max_loras, self.host_blocks) < 0
            or max(sizes) > self.max_length
        ):
            raise ValueError("sizes are not negative, and a chunk, draft or item fits the pool")
        if self.whole_items and self.max_item_tokens > self.token_budget:
            raise ValueError("with whole_items, the largest item fits the token budget")
        if any(group.block_size <= self.max_drafts for group in self.state_groups):
            raise ValueError("a block of recurrent state covers more positions than `max_drafts`")

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        return groups_of(self.layers, block_size=self.block_size)

    @cached_property
    def state_groups(self) -> tuple[Group, ...]:
        return tuple(group for group in self.groups if group.updates_in_place)

    @cached_property
    def max_length(self) -> int:
        """The most tokens in a request, prompt and answer together: what fits in every group."""
        most = min(self.num_blocks, MAX_GROUPS * MAX_POOL_TOKENS + 1) * self.block_size
        lengths = range(most, 0, -self.block_size)
        needs = partial(blocks_to_run, self.groups, self.block_size, self.max_drafts)
        return next((length for length in lengths if needs(length) <= self.num_blocks), 0)

    def where(self, group: Group) -> str:
        """Words that name a group, if there are several."""
        return f" in group {group.number}" if len(self.layers) > 1 else ""

    @property
    def encoder_budget(self) -> int:
        """The most embeddings that one step encodes."""
        return max(self.token_budget, self.max_item_tokens)

    @property
    def encoder_capacity(self) -> int:
        """The most embeddings that the worker keeps."""
        return max(self.requested_encoder_cache or self.token_budget, self.max_item_tokens)
