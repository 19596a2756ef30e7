"""What clients ask of an engine, and what its scheduler tells the worker and the clients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from cachelaw_spec.kv import Group, Prompt, Sliding, Table

MAX_POOL_TOKENS = 1024
MAX_GROUPS = 8
STOP = 9
"""The token that ends an answer."""

_ADDED = {"added": True}
"""Marks a field that is left off the wire at its default, since older programs do not know it."""

Kind = Literal["full", "sliding"]


@dataclass(frozen=True)
class Layers:
    """The model's layers of one kind, which form a KV group."""

    kind: Kind = "full"
    window: int = 0
    """For `sliding`: how many positions attention spans, the query's own included."""

    def __post_init__(self) -> None:
        if (self.kind == "sliding") != (self.window != 0) or self.window < 0 or self.window == 1:
            raise ValueError("sliding layers have a window of 2 or more, and no others have one")

    def group(self, number: int, block_size: int) -> Group:
        if self.kind == "sliding":
            return Sliding(number=number, block_size=block_size, window=self.window)
        return Group(number=number, block_size=block_size)


@dataclass(frozen=True)
class Config:
    """A pool of `num_blocks` usable blocks, which one request may fill, and a step's limits."""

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
    """Above 1, the scheduler plans ahead of the worker's results."""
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
    layers: tuple[Layers, ...] = field(default=(Layers(),), metadata=_ADDED)
    """The KV groups, which all take their blocks from the one pool."""
    sparse_groups: bool = field(default=False, metadata=_ADDED)
    """A hint: other groups than full attention cache only what the same prompt would read again."""
    max_loras: int = field(default=0, metadata=_ADDED)
    """The most LoRA adapters in one step. 0 means a model without any."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.layers) <= MAX_GROUPS:
            raise ValueError(f"there are from 1 to {MAX_GROUPS} KV groups")
        if min(self.block_size, self.num_blocks) < 1 or not 2 <= self.max_length <= MAX_POOL_TOKENS:
            raise ValueError(f"a pool holds from 2 to {MAX_POOL_TOKENS} tokens")
        if not 1 <= self.max_requests <= self.token_budget or self.plans_in_flight < 1:
            raise ValueError("there is room for a plan, a request, and a token for each request")
        sizes = (self.max_chunk, self.max_drafts, self.max_item_tokens)
        if (
            min(*sizes, self.requested_encoder_cache, self.max_loras) < 0
            or max(sizes) > self.max_length
        ):
            raise ValueError("sizes are not negative, and a chunk, draft or item fits the pool")
        if self.whole_items and self.max_item_tokens > self.token_budget:
            raise ValueError("with whole_items, the largest item fits the token budget")

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        return tuple(each.group(number, self.block_size) for number, each in enumerate(self.layers))

    @cached_property
    def max_length(self) -> int:
        """The most tokens in a request, prompt and answer together: what fits in every group."""
        return self.num_blocks // len(self.layers) * self.block_size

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


@dataclass(frozen=True)
class Arrive:
    """A client sends a prompt, to which the model will give this `answer`."""

    request: str
    prompt: Prompt
    answer: tuple[int, ...]
    """The scheduler is told only its length, as the most tokens to generate."""
    priority: int = 0
    """Lower goes first."""
    wrong_drafts: tuple[int, ...] = ()
    """The places in the answer at which the draft model guesses wrong."""


@dataclass(frozen=True)
class Step:
    """One turn of the engine's loop: make a plan, and take the results of the oldest in flight."""

    aborts: tuple[str, ...] = ()
    """The requests that are cancelled between the two, while the worker runs."""


@dataclass(frozen=True)
class Abort:
    """A client cancels its request."""

    request: str


@dataclass(frozen=True)
class Reset:
    """Forget all cached KV, as after a change of weights. The engine may refuse."""

    preempts: bool = False
    """Preempt the running requests first."""
    encoder: bool = False
    """If it succeeds, the scheduler and the worker also forget all encoder outputs."""


Operation = Arrive | Step | Abort | Reset


@dataclass(frozen=True)
class Work:
    """One request's share of a plan: compute `count` of its tokens from position `start`."""

    request: str
    start: int
    """A scheduler that plans ahead counts the drafts in flight as accepted."""
    count: int
    drafts: int = 0
    """How many draft tokens are computed after those."""
    blocks: Table = ()
    """The blocks to add to the request's table. Any integers will do as ids. None stands for a
    block that the request will never read, such as one behind a window."""
    length: int | None = None
    """Set when the request starts or resumes: how many tokens it has. Its table is then `blocks`,
    and `start` is its hit."""
    encode: tuple[int, ...] = ()
    """The indices of the request's media items that the encoder runs on."""
    other_blocks: tuple[Table, ...] = field(default=(), metadata=_ADDED)
    """The same as `blocks` for each KV group after the first, or empty if they get none."""

    def blocks_in(self, group: Group) -> Table:
        if group.number == 0:
            return self.blocks
        return self.other_blocks[group.number - 1] if self.other_blocks else ()

    @property
    def starts(self) -> bool:
        return self.length is not None


@dataclass(frozen=True)
class Plan:
    """All that the worker is told. It forgets first, then encodes, then computes."""

    work: tuple[Work, ...] = ()
    dropped: tuple[str, ...] = ()
    """The requests to forget: ended ones, and perhaps preempted ones."""
    evicted: tuple[str, ...] = ()
    """The identifiers of the encoder outputs to forget."""


@dataclass(frozen=True)
class Report:
    """What the clients are told, once the scheduler has the results of a plan."""

    tokens: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    finished: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The answer to an operation. A `Step` with neither plan nor report says the engine is idle."""

    refused: bool = False
    """An arrival or a reset was turned down."""
    plan: Plan | None = None
    report: Report | None = None
    held_blocks: int = 0
    """For an idle `Step`: how many blocks are not free. Cached ones count as free."""
    held_embeddings: int = 0
    """For an idle `Step`: how much of the encoder cache cannot be evicted."""
