"""What clients ask of an engine, and what its scheduler tells the worker and the clients."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cachelaw_spec.kv import Group, Prompt, Table
from cachelaw_spec.scheduler.config import added

STOP = 9
"""The token that ends an answer."""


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
    remote_tokens: int = added(0)
    """A peer, such as a prefill instance, has the KV of this many leading tokens."""
    session: bool = added(False)
    """After its answer the request stays open, with its KV, until it is continued or aborted."""
    takes_over: str | None = added(None)
    """An earlier request, whose id the engine is given for this one. If that is an open session,
    this is its next input: the prompt is all its tokens but the last sampled, and then new ones."""


@dataclass(frozen=True)
class Step:
    """One turn of the engine's loop: make a plan, and take the results of the oldest in flight."""

    aborts: tuple[str, ...] = ()
    """The requests that are cancelled between the two, while the worker runs."""
    slow: tuple[int, ...] = added(())
    """The transfers that do not land in this step, by their place among those that are pending at
    its end, oldest first. All others land then. A place where there is none means nothing."""
    fails: tuple[int, ...] = added(())
    """Likewise the loads that fail, if they end in this step."""


@dataclass(frozen=True)
class Abort:
    """A client cancels its request, or closes its session."""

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
class Checkpoint:
    """Write a group's state after the request's first `tokens` to a block."""

    group: int
    tokens: int
    block: int


@dataclass(frozen=True)
class Work:
    """One request's share of a plan: compute `count` of its tokens from position `start`."""

    request: str
    start: int
    """A scheduler with plans in flight counts the drafts in flight as accepted."""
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
    other_blocks: tuple[Table, ...] = added(())
    """The same as `blocks` for each KV group after the first, or empty if they get none."""
    whole: bool = added(False)
    """The blocks are the whole table, and replace any that the worker has. Such work may always
    have a `length`: it runs on, and has no hit, if it starts where the request's last one ended."""
    checkpoints: tuple[Checkpoint, ...] = added(())
    """The recurrent states that the forward pass leaves on its way, besides its last."""

    def blocks_in(self, group: Group) -> Table:
        """What is added to the request's table in one group."""
        if group.number == 0:
            return self.blocks
        return self.other_blocks[group.number - 1] if self.other_blocks else ()

    @property
    def starts(self) -> bool:
        return self.length is not None


@dataclass(frozen=True)
class Action:
    """One thing that the worker does to memory, besides the forward pass.

    `zero`, `copy` and `move states` happen at once, each as one batch. A `store` to the host, a
    `load` from it, a `send` to a peer and a `receive` from one only start a transfer, which a later
    `land` or `fail` ends, in this plan or another.
    """

    kind: Literal["zero", "copy", "move states", "store", "load", "send", "receive", "land", "fail"]
    sources: tuple[int, ...] = added(())
    """For `copy`, `store` and `load`: the block that each of the `targets` is copied from."""
    targets: tuple[int, ...] = added(())
    """The blocks that are written: of the host for a `store`, and otherwise of the device."""
    transfer: int = added(0)
    """The number of the transfer that starts or ends. No two that are pending have the same."""
    requests: tuple[str, ...] = added(())
    """Those that a `load` is for, or the one whose KV a `send` or `receive` carries."""
    positions: tuple[int, int] = added((0, 0))
    """For `send` and `receive`: from which position, and up to which."""
    tables: tuple[Table, ...] = added(())
    """For `send` and `receive`: where those lie in each group. Those without a block stay out."""


@dataclass(frozen=True)
class Plan:
    """All that the worker is told. It forgets first, then encodes, then computes."""

    work: tuple[Work, ...] = ()
    dropped: tuple[str, ...] = ()
    """The requests to forget: ended ones, and perhaps preempted ones."""
    evicted: tuple[str, ...] = ()
    """The identifiers of the encoder outputs to forget."""
    before: tuple[Action, ...] = added(())
    """What the worker does to memory before the forward pass, in order. If the states are not
    moved here, they are moved after the last of these."""
    after: tuple[Action, ...] = added(())
    """What it does after the forward pass."""
    free: tuple[int, ...] = added(())
    """Blocks that the scheduler could have given to one more request in this plan."""
    fetched: tuple[str, ...] = added(())
    """The identifiers of encoder outputs that come from elsewhere. They take room, and no work."""


@dataclass(frozen=True)
class Report:
    """What the clients are told, once the scheduler has the results of a plan."""

    tokens: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    finished: tuple[str, ...] = ()
    failed: tuple[str, ...] = added(())
    """The requests that end with an error instead."""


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
    held_host_blocks: int = added(0)
    """For an idle `Step`: how many blocks of the host tier cannot be evicted."""
