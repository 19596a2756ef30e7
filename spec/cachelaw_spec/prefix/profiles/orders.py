"""The profiles of `PrefixCache(policy=...)`. Its default, `lru`, is the profile `vllm-0.35`.

All but `adaptive` are SGLang's orders, applied to blocks where SGLang applies them to whole leaves.
In each, the least rank goes first, and of equals the block that was freed first.
"""

from functools import partial

from cachelaw_spec.contract import Profile
from cachelaw_spec.copying import replace
from cachelaw_spec.prefix.profiles import ranked, vllm
from cachelaw_spec.prefix.profiles.adaptive import Adaptive
from cachelaw_spec.prefix.profiles.ranked import Labels, Order, Usage


class Lfu(Order):
    def rank(self, usage: Usage) -> float:
        return usage.uses


class Slru(Order):
    def rank(self, usage: Usage) -> float:
        return usage.uses >= 2


class Priority(Order):
    def rank(self, usage: Usage) -> float:
        return usage.priority


class Fifo(Order):
    def rank(self, usage: Usage) -> float:
        return usage.created


class Filo(Order):
    def rank(self, usage: Usage) -> float:
        return -usage.created


class Mru(Order):
    def rank(self, usage: Usage) -> float:
        return -usage.released


class TailLru(Order):
    spare_tokens = 4
    """How many tokens of a request its next turn can afford to compute again."""

    def released(self, labels: Labels, full_blocks: int) -> Labels:
        spare_blocks = self.spare_tokens // self.config.block_size
        return labels.updated({max(0, full_blocks - spare_blocks): -1})

    def rank(self, usage: Usage) -> float:
        return int(usage.label)


_ORDERS: dict[str, tuple[type[Order], str]] = {
    "adaptive": (Adaptive, "promises the fewest hits for its stay, as learnt from the requests"),
    "lfu": (Lfu, "the fewest requests have held"),
    "slru": (Slru, "only one request has held, if there is one"),
    "priority": (Priority, "has the lowest priority: the highest among its requests'"),
    "fifo": (Fifo, "was computed first"),
    "filo": (Filo, "was computed last"),
    "mru": (Mru, "was released last"),
    "tail-lru": (TailLru, "is within 4 tokens of the end of its last request, if there is one"),
}
PROFILES = {
    f"cachelaw-{name}": Profile(
        f"Of the free blocks that no cached block follows, evict one that {words}.",
        replace(vllm.PROFILES["vllm-0.35"].traits, priorities=True),
        partial(ranked.start, order=order),
        ranked.step,
        lambda cache: vllm.binds(cache.pool),
        is_variant=True,
    )
    for name, (order, words) in _ORDERS.items()
}
