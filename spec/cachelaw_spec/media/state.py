"""What the judge knows: the requests, and what the cache owes. It has no model of the cache."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.media.operations import Config, Traits

Stage = Literal["sent", "delivered", "running", "over"]


class Request(NamedTuple):
    items: tuple[str, ...]
    sender: int
    generation: int
    """The number of resets before it was sent."""
    stage: Stage = "sent"
    omits: bool = False
    """Its message lacks a payload."""
    is_retry: bool = False


@dataclass(frozen=True)
class State:
    config: Config
    traits: Traits
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    queue: tuple[str, ...] = ()
    """The requests that are sent, and neither delivered nor rejected, oldest first."""
    generation: int = 0
    strains: frozenset[str] = frozenset()
    """What the caller has put the cache through since it was last reset while idle."""
    seen: frozenset[tuple[int, str]] = frozenset()
    """The copies that may have been stored since the last reset, as sender and item. Senders
    that share count as sender 0."""
    roomy: bool = True
    """Nothing since that reset can have displaced an item."""
    owed: frozenset[tuple[int, str]] = frozenset()
    """Each sender with an item that it has to reuse."""
    alone: str | None = None
    """The latest request, if it found the cache idle and no reset has followed."""
    failed: tuple[int, tuple[str, ...]] | None = None
    """The sender and items of a request that has just missed, if a retry has to succeed."""

    def at(self, *stages: Stage) -> list[str]:
        return [name for name, request in self.requests.items() if request.stage in stages]

    @property
    def is_idle(self) -> bool:
        return all(request.stage == "over" for request in self.requests.values())
