"""What an eviction order is told, and what it decides.

Time is a clock that ticks at each admission and at each release.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from cachelaw_impl.prefix.request import Request


class Usage(NamedTuple):
    """What is known of a cached block that no request holds."""

    released: int
    """When its last holder let it go."""
    label: Any = 0
    """What the order itself called it then. See `Visit.labels`."""
    uses: int = 0
    """How many requests have held it."""
    created: int = 0
    """When the first of those was admitted."""
    priority: int = 0
    """The highest of their priorities."""


class Visit:
    """A request, from an admission or resumption to its release. Only `labels` may be changed."""

    __slots__ = ("admitted", "hit_blocks", "labels", "marks", "priority", "tokens")

    labels: dict[int, Any]
    """Each label holds from the block under which it stands to the next. At first it is {0: 0}."""

    def __init__(self, request: Request, hit_blocks: int, admitted: int) -> None:
        self.tokens, self.marks, self.priority = request.tokens, request.marks, request.priority
        self.hit_blocks, self.admitted, self.labels = hit_blocks, admitted, {0: 0}


class EvictionOrder(ABC):
    """Decides which cached block goes next. A new order defines `rank`, and perhaps no more.

    The cache chooses among the blocks that no request holds and no cached block follows, so no
    order can break a law. Its methods must neither raise nor call the cache.
    """

    reads: ClassVar[tuple[str, ...]] = ("uses", "created", "priority")
    """Which of these `rank` looks at. The others are 0, and cost neither time nor memory."""

    revision = 0
    """Ranks are remembered until this changes."""

    in_use = False
    """Set by the cache that it is given to. What an order learns is about one pool."""

    @abstractmethod
    def rank(self, usage: Usage) -> Any:
        """Anything that sorts. The least goes first, and of equals the least recently released."""

    def start(self, num_blocks: int, block_size: int, lookahead: int) -> None:  # noqa: B027
        """The order has been given to a cache."""

    def on_admit(self, visit: Visit) -> None:  # noqa: B027
        """A request has been admitted or resumed, and has its first blocks."""

    def on_release(self, visit: Visit, full_blocks: int) -> None:  # noqa: B027
        """A request is about to let go of its blocks, of which so many stay cached."""
