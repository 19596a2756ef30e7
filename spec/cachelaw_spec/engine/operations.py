"""What clients and operators ask of an engine, and what they see."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Lora, Prompt
from cachelaw_spec.kv.exact import Layer, attend

MAX_POOL_TOKENS = 1024


@dataclass(frozen=True)
class Config:
    """The engine's settings. It must serve a request of `max_length` tokens, which is
    `block_size * num_blocks`, so an adapter adds any further blocks that the engine needs for that.
    The rest are hints."""

    block_size: int
    num_blocks: int
    token_budget: int
    """The most tokens that one step computes."""
    max_requests: int
    """The most requests in one step."""
    max_chunk: int = 0
    """The most tokens that one request computes in a step. 0 means no limit."""
    priorities: bool = False
    """Serve requests by `priority`, and not in their order of arrival."""
    overlaps: bool = False
    """Plan the next step before the last one has ended."""
    max_drafts: int = 0
    """How many draft tokens are proposed after each token."""
    whole_prompt_must_fit: bool = False
    """Start a request only if there is room for all its chunks."""
    max_item_tokens: int = 0
    """The length of the largest media item. 0 means that none is sent."""
    whole_items: bool = False
    """No step ends inside a media item."""
    host_blocks: int = 0
    """The size of a second tier, for an engine that has one."""
    options: tuple[str, ...] = ()
    """The engine's own switches that are on, from its trait `options`. No law depends on them."""

    def __post_init__(self) -> None:
        if min(self.block_size, self.num_blocks) < 1 or not 2 <= self.max_length <= MAX_POOL_TOKENS:
            raise ValueError(f"a pool holds from 2 to {MAX_POOL_TOKENS} tokens")
        if not 1 <= self.max_requests <= self.token_budget:
            raise ValueError("a step has room for a request, and for a token of each")
        sizes = (self.max_chunk, self.max_drafts, self.max_item_tokens)
        if min(*sizes, self.host_blocks) < 0 or max(sizes) > self.max_length:
            raise ValueError("sizes are not negative, and a chunk, draft or item fits the pool")
        if self.whole_items and self.max_item_tokens > self.token_budget:
            raise ValueError("with whole_items, the largest item fits the token budget")

    @property
    def max_length(self) -> int:
        """The most tokens in a request, prompt and answer together."""
        return self.block_size * self.num_blocks


@dataclass(frozen=True)
class Send:
    """A client sends a prompt, for greedy decoding with no end-of-sequence token."""

    request: str
    prompt: Prompt
    max_tokens: int = 1
    answers: int = 1
    """How many answers it wants: the `n` of the OpenAI API."""
    priority: int = 0
    """Lower goes first."""
    stop: int | None = None
    """A token that ends an answer, and is its last."""


@dataclass(frozen=True)
class Step:
    """One turn of the engine's loop."""

    holds_copies: bool = False
    """Copies between tiers that are under way do not land in this turn, unless it waits."""


@dataclass(frozen=True)
class Abort:
    """A client cancels its request, with all its answers."""

    request: str
    needs: ClassVar[str] = "aborts"


@dataclass(frozen=True)
class Reset:
    """Forget all cached KV, in every tier. The engine may refuse."""

    preempts: bool = False
    """Preempt the running requests first."""
    needs: ClassVar[str] = "resets"


@dataclass(frozen=True)
class ChangeWeights:
    """Do as `Reset` does, and if that succeeds give the model this version of its weights.

    The vision tower's are among them, so no encoder output may be kept either.
    """

    version: int
    preempts: bool = False
    needs: ClassVar[str] = "changes_weights"


@dataclass(frozen=True)
class LoadAdapter:
    """Offer a LoRA adapter under a name that is free. It may have stood for other weights."""

    lora: Lora
    needs: ClassVar[str] = "lora"


@dataclass(frozen=True)
class UnloadAdapter:
    """Withdraw an adapter that no request is using."""

    lora: Lora
    needs: ClassVar[str] = "lora"


Operation = Send | Step | Abort | Reset | ChangeWeights | LoadAdapter | UnloadAdapter


@dataclass(frozen=True)
class Output:
    """What one client is told of one answer."""

    request: str
    tokens: tuple[int, ...] = ()
    """Those that it has not had before."""
    finished: bool = False
    cached_tokens: int | None = None
    """How many tokens of the prompt were a hit when the request first started."""
    answer: int = 0
    """Which of the request's answers this is."""


@dataclass(frozen=True)
class Read:
    """What one layer of the exact model saw of one request, in one forward pass."""

    layer: int
    start: int
    """The first position that it computed."""
    inputs: tuple[int, ...]
    """What entered the layer, at each position that it computed."""
    slots: tuple[int, ...]
    """What it read back, from the first position in reach of `start` to its last. For a recurrent
    layer: the state that it went on from, and the state after each position."""

    @property
    def end(self) -> int:
        return self.start + len(self.inputs)

    @property
    def first(self) -> int:
        return self.end - len(self.slots)

    def output(self, layer: Layer, position: int) -> int:
        """What left the layer at a position that it computed."""
        earliest = layer.first_read(position) - self.first
        return attend(layer, self.slots[earliest : position + 1 - self.first])


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The answer to any operation."""

    outputs: tuple[Output, ...] = ()
    refused: bool = False
    """A request, a reset or a change of weights was turned down."""
    idle: bool = False
    """After a `Step`: the engine has nothing more to do."""
    held: Mapping[str, int] = field(default=FrozenMap())
    """With `idle`: how much of each thing, such as "blocks", is neither free nor evictable."""
    reads: tuple[Read, ...] = field(default=(), compare=False, repr=False)
    """The model's own report. It explains a wrong answer, and never decides a verdict."""
    progress: Mapping[str, int] = field(default_factory=dict, compare=False, repr=False)
    """How many positions of each running request have KV. A hint for aiming, never judged."""
