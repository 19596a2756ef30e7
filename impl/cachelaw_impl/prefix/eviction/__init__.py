"""Eviction in other orders than the least recently released first."""

from collections.abc import Callable

from cachelaw_impl.prefix.eviction.adaptive import Adaptive
from cachelaw_impl.prefix.eviction.classic import Fifo, Filo, Lfu, Mru, Priority, Slru, TailLru
from cachelaw_impl.prefix.eviction.order import EvictionOrder, Usage, Visit

__all__ = ["POLICY_NAMES", "EvictionOrder", "TailLru", "Usage", "Visit", "order_for"]

_ORDERS: dict[str, Callable[[], EvictionOrder]] = {
    "adaptive": Adaptive,
    "lfu": Lfu,
    "slru": Slru,
    "priority": Priority,
    "fifo": Fifo,
    "filo": Filo,
    "mru": Mru,
}
POLICY_NAMES = ("lru", *_ORDERS)


def order_for(policy: str | EvictionOrder) -> EvictionOrder | None:
    """None for `lru`, which is the order of the plain pool's queue."""
    if isinstance(policy, EvictionOrder):
        return policy
    if not isinstance(policy, str):
        raise TypeError(f"policy must be a name or an instance of EvictionOrder, not {policy!r}")
    if policy not in POLICY_NAMES:
        raise ValueError(f"there is no policy {policy!r}: choose from {', '.join(POLICY_NAMES)}")
    return None if policy == "lru" else _ORDERS[policy]()
