"""What a scheduler asks of the cache, and what it sees in return.

`Admit`, `Advance`, `Extend` and `Resume` give a request slots for the next forward pass. `Commit`
says that the pass ran, for every request that was given slots since the last one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cachelaw_spec.prefix.identity import Prompt

MAX_POOL_TOKENS = 65_536


@dataclass(frozen=True)
class Config:
    """A pool of `num_blocks` usable blocks. Blocks that an engine reserves come on top."""

    block_size: int
    num_blocks: int

    def __post_init__(self) -> None:
        if min(self.block_size, self.num_blocks) < 1 or self.pool_tokens > MAX_POOL_TOKENS:
            raise ValueError(f"a pool holds from 1 to {MAX_POOL_TOKENS} tokens")

    @property
    def pool_tokens(self) -> int:
        return self.block_size * self.num_blocks

    def blocks_for(self, num_tokens: int) -> int:
        return -(-num_tokens // self.block_size)


@dataclass(frozen=True)
class Admit:
    """Look a new prompt up, and give slots to the hit and up to `chunk` tokens more (None: all)."""

    request: str
    prompt: Prompt
    chunk: int | None = None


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


@dataclass(frozen=True)
class Reset:
    """Forget everything cached, as after a change of weights."""


Allocation = Admit | Advance | Extend | Resume
Operation = Allocation | Commit | Release | Abort | Preempt | Reset


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The cache after an operation."""

    refused: bool = False
    """An allocation or a reset was turned down."""
    hit_tokens: int = 0
    """For `Admit` and `Resume`: how many leading tokens need not be computed."""
    tables: Mapping[str, tuple[int, ...]]
    """The block table of every running request. Any integers will do as block ids."""
    free_blocks: int | None = field(default=None, metadata={"optional": True})
    """How many blocks no request holds, cached ones included, if the engine keeps count."""
