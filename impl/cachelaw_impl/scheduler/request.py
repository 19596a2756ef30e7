"""One request, from its arrival to its end."""

from collections.abc import Hashable
from dataclasses import dataclass

from cachelaw_impl.prefix import MediaItem
from cachelaw_impl.prefix.request import Request as Text


@dataclass(eq=False)
class Request:
    name: Hashable
    tokens: list[int]
    max_length: int
    rank: tuple[int, int]
    """Priority, then arrival. Lower goes first."""
    salt: str | None
    lora: str | None
    media: dict[int, MediaItem]
    """By their index in the caller's list, and in the order of the prompt."""
    computed: int = 0
    """While running: the tokens that plans have covered, drafts only once they are accepted."""
    slotted: int = 0
    """While running: the tokens that have slots."""
    told: int = 0
    """While running: the tokens that the prefix cache has been given."""
    drafts: tuple[int, ...] = ()
    sampling: bool = False
    """A plan in flight samples its next token."""
    started: bool = False
    """While running: the worker has been told of it."""
    load: int | None = None
    """While running: the job that it waits for."""
    may_load: bool = True
    offered: int = 0
    """While running: the tokens whose blocks have been offered to the host tier."""
    text: Text | None = None
    """The host tier's names for its blocks."""
