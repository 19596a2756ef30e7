"""The orders that SGLang has, applied to blocks where it applies them to whole leaves."""

from cachelaw_impl.prefix.eviction.order import EvictionOrder, Usage, Visit
from cachelaw_impl.prefix.request import checked


class Lfu(EvictionOrder):
    reads = ("uses",)

    def rank(self, usage: Usage) -> int:
        return usage.uses


class Slru(EvictionOrder):
    """Blocks that only one request has held go before all others."""

    reads = ("uses",)

    def rank(self, usage: Usage) -> bool:
        return usage.uses >= 2


class Priority(EvictionOrder):
    reads = ("priority",)

    def rank(self, usage: Usage) -> int:
        return usage.priority


class Fifo(EvictionOrder):
    reads = ("created",)

    def rank(self, usage: Usage) -> int:
        return usage.created


class Filo(EvictionOrder):
    reads = ("created",)

    def rank(self, usage: Usage) -> int:
        return -usage.created


class Mru(EvictionOrder):
    reads = ()

    def rank(self, usage: Usage) -> int:
        return -usage.released


class TailLru(EvictionOrder):
    """SGLang's `tlru`. The next turn may compute `spare_tokens` of this one again and still answer
    in time, so each request's last blocks within that many go before all others.

    In SGLang's terms `spare_tokens` is `threshold - next_prompt_estimate`.
    """

    reads = ()

    def __init__(self, spare_tokens: int) -> None:
        self._spare_tokens = checked("spare_tokens", spare_tokens, 0)

    def start(self, num_blocks: int, block_size: int, lookahead: int) -> None:
        self._spare_blocks = self._spare_tokens // block_size

    def on_release(self, visit: Visit, full_blocks: int) -> None:
        visit.labels[max(0, full_blocks - self._spare_blocks)] = -1

    def rank(self, usage: Usage) -> int:
        return int(usage.label)
