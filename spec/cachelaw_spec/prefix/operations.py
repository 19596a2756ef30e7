"""What a scheduler asks of the cache, and what it sees in return.

`Admit`, `Advance`, `Extend` and `Resume` give a request slots for the next forward pass. `Commit`
says that the pass ran, for every request that was given slots since the last one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from cachelaw_spec.kv import Prompt, Table
from cachelaw_spec.prefix.config import ADDED

Key = int | str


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
    """The request stops running, perhaps before its forward pass, and keeps its tokens.

    Its blocks are free from now on. An engine may leave them with it until they are needed, and
    what is left at its `Resume` is a hit like any other, even if it ends inside a block.
    """

    request: str


@dataclass(frozen=True)
class Resume:
    """Admit a preempted request again, with its prompt and all that it has decoded."""

    request: str
    chunk: int | None = None
    external: int = 0
    delayed: bool = False
    tokens: tuple[int, ...] = field(default=(), metadata=ADDED)
    """A session's next turn, which is appended first and stays even if refused."""


@dataclass(frozen=True)
class Reset:
    """Forget everything cached, as after a change of weights."""

    needs: ClassVar[str] = "resets"


Allocation = Admit | Advance | Extend | Resume
Departure = Release | Abort | Preempt
Operation = Allocation | Commit | Departure | Reset


@dataclass(frozen=True)
class Copy:
    """A whole block goes to a host slot (`offload`), comes from one (`load`), or stays `within`.

    A `save` stays within too. It is reported by a `Commit`, and takes what that pass has written.
    """

    kind: Literal["offload", "load", "within", "save"]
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
    scheduled_tokens: int | None = field(default=None, metadata=ADDED)
    """For an engine that chooses where a chunk ends: how many leading tokens the pass completes."""
    preempts: bool = field(default=False, metadata=ADDED)
    """For a refused `Advance` or `Extend`: the engine has preempted the request for it."""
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
