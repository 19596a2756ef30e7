"""What the scheduler tells the worker, and what it tells the clients."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from cachelaw_impl.prefix import MediaItem, Transfer


@dataclass(frozen=True)
class Work:
    """Compute a request's `tokens` and then its `drafts`, from position `start`."""

    request: Hashable
    start: int
    tokens: tuple[int, ...]
    drafts: tuple[int, ...]
    blocks: tuple[int, ...]
    """The blocks to add to the request's table. 0 stands for one that lies behind a window, or
    that a state skips."""
    length: int | None
    """Set when the request starts or resumes, with an empty table: how many tokens it has."""
    encode: dict[int, MediaItem]
    """The items to run the encoder on first, by their index in the `media` given to `add`."""
    samples: bool
    """Whether `tokens` reach the request's last, so that the worker must sample."""
    other_blocks: tuple[tuple[int, ...], ...] = ()
    """The same as `blocks` for each KV group after the first."""
    lora: str | None = None


class Job(NamedTuple):
    """Copies that run in the background, all to the host or all from it. They end together."""

    number: int
    request: Hashable
    transfers: tuple[Transfer, ...]


@dataclass(frozen=True)
class Plan:
    """The worker forgets the `dropped` requests and the `evicted` encoder outputs, then works.

    With a host tier it also, in this order: lets the jobs in `wait` end, unless they have; starts
    the `loads`; works; and starts the `stores`.
    """

    work: tuple[Work, ...]
    dropped: tuple[Hashable, ...]
    evicted: tuple[tuple[str, int], ...]
    """An output's key is its item's identifier and length."""
    wait: tuple[int, ...] = ()
    loads: tuple[Job, ...] = ()
    stores: tuple[Job, ...] = ()


class Output(NamedTuple):
    tokens: tuple[int, ...]
    finished: bool
