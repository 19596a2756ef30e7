"""What a scheduler asks of an encoder cache, and what it sees. All sizes count embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cachelaw_spec.contract import trait


@dataclass(frozen=True)
class Config:
    """Room for outputs whose sizes sum to `capacity_embeds`."""

    capacity_embeds: int

    def __post_init__(self) -> None:
        if self.capacity_embeds < 1:
            raise ValueError("capacity_embeds is at least 1")


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a cache can do."""

    reuses: bool = trait(
        True,
        "Outputs are kept and shared. Otherwise, as for an encoder-decoder model, nothing hits, "
        "and each allocation has its own space until it is released.",
        duty="Read an output only in the step that computes it.",
        waives=("encoder.held-is-kept", "encoder.worker-has-entries"),
    )
    checks_sizes: bool = trait(
        True,
        "It notices an item that has a cached key but another size.",
        duty="Give all items with one key the same size.",
        waives=("encoder.key-has-one-size",),
    )
    rolls_back: bool = trait(False, "It has `rollback`.")
    resets: bool = trait(False, "It has `reset`.")
    reports_space: bool = trait(False, "Every answer has `free_embeds`.")
    reserves: bool = trait(
        True,
        "A scheduler admits, holds and releases entries. Otherwise the worker fills the cache as "
        "it reads, through `embed` alone, and encodes again what has been evicted.",
        added=True,
    )

    def __post_init__(self) -> None:
        if not self.reserves and (self.rolls_back or not self.reuses):
            raise ValueError("a cache that does not reserve reuses, and has nothing to roll back")

    @property
    def fills_on_demand(self) -> bool:
        return not self.reserves

    @property
    def reuses_and_reserves(self) -> bool:
        return self.reuses and self.reserves

    @property
    def reuses_and_checks_sizes(self) -> bool:
        return self.reuses and self.checks_sizes

    @property
    def reuses_and_rolls_back(self) -> bool:
        return self.reuses and self.rolls_back


@dataclass(frozen=True)
class Item:
    """A media item, whose encoder output has `size` embeddings."""

    key: str
    size: int = 1

    def __post_init__(self) -> None:
        if self.size < 1:
            raise ValueError("size is at least 1")


@dataclass(frozen=True)
class Arrive:
    """Name a new request and its items. A position is an index into them."""

    request: str
    items: tuple[Item, ...]


@dataclass(frozen=True)
class Lookup:
    """If the item's output is cached, hold it for this position."""

    request: str
    position: int = 0
    needs = "reserves"


@dataclass(frozen=True)
class Admit:
    """Ask for room for an item that missed, evicting idle entries to make it."""

    request: str
    position: int = 0
    compute_left: int | None = None
    """How many more embeddings the encoder may compute in this step. None is no limit."""
    promised: int = 0
    """The room that has been admitted but not allocated yet, which must be there as well."""
    needs = "reserves"

    def __post_init__(self) -> None:
        if min(self.promised, self.compute_left or 0) < 0:
            raise ValueError("compute_left and promised are at least 0")


@dataclass(frozen=True)
class Allocate:
    """Take the room of an item admitted in this step, and hold it. The step will compute it."""

    request: str
    position: int = 0
    needs = "reserves"


@dataclass(frozen=True)
class Release:
    """The decoder is past this position. If it holds nothing, nothing happens."""

    request: str
    position: int = 0
    needs = "reserves"


@dataclass(frozen=True)
class ReleaseAll:
    """The request has finished, or is aborted, preempted or sent back to wait. It may return."""

    request: str
    needs = "reserves"


@dataclass(frozen=True)
class Rollback:
    """Undo what the request allocated in this step, unless another request has hit any of it."""

    request: str
    needs = "rolls_back"


@dataclass(frozen=True)
class EndStep:
    """Tell the worker what to drop. It does so, and then computes this step's allocations."""

    needs = "reserves"


@dataclass(frozen=True)
class Reset:
    """Empty the cache and the worker, between steps. Requests stay, and hold nothing."""

    needs = "resets"


@dataclass(frozen=True)
class Chunk:
    """A request's embeddings from `start` to before `end`, counted over all its items in order."""

    request: str
    start: int
    end: int


@dataclass(frozen=True)
class Embed:
    """Give the decoder the embeddings of one batch, encoding the items that are not cached."""

    chunks: tuple[Chunk, ...]
    needs = "fills_on_demand"


Reservation = Lookup | Admit | Allocate | Release | ReleaseAll | Rollback | EndStep
Operation = Arrive | Reservation | Embed | Reset


@dataclass(frozen=True, kw_only=True)
class Space:
    """The cache after an operation."""

    free_embeds: int | None = field(default=None, metadata={"optional": True})
    """The room that is neither held nor idle, by the cache's own count."""


@dataclass(frozen=True, kw_only=True)
class Found(Space):
    """The answer to a lookup."""

    hit: bool


@dataclass(frozen=True, kw_only=True)
class Admission(Space):
    """The answer to a request for room."""

    admitted: bool
    evicted: frozenset[str] = frozenset()
    """The keys that left the cache during this call."""


@dataclass(frozen=True, kw_only=True)
class Undone(Space):
    """The answer to a rollback."""

    undone: bool


@dataclass(frozen=True, kw_only=True)
class Freed(Space):
    """The message to the worker."""

    keys: frozenset[str] = frozenset()
    """What to drop. A key that the worker lacks is ignored."""
    outputs: frozenset[str] | None = field(default=None, compare=False, metadata={"optional": True})
    """Of a subject with a real worker: the keys whose tensors it has, intact, after the step."""


@dataclass(frozen=True)
class Row:
    """One embedding: the key and size of the item that it was made from, and its place in it."""

    key: str
    size: int
    index: int


@dataclass(frozen=True, kw_only=True)
class Embedded(Space):
    """The answer to `embed`."""

    rows: tuple[Row, ...]
    """What the decoder is given, chunk after chunk."""
    encoded: frozenset[str]
    """The keys of the items that the encoder ran on."""
    cached: Mapping[str, int]
    """The size of each entry that the cache has now."""
