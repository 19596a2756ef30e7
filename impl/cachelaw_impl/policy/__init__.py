"""Eviction policies over keys, and a cache of tensors that uses any of them."""

from cachelaw_impl.policy.arc import Arc
from cachelaw_impl.policy.base import Policy
from cachelaw_impl.policy.lfu import Lfu
from cachelaw_impl.policy.names import POLICIES
from cachelaw_impl.policy.ranked import Belady, DeepestLru, Priority
from cachelaw_impl.policy.recency import Fifo, Lru, Mru, Slru
from cachelaw_impl.policy.second_chance import Clock, S3Fifo, Sieve
from cachelaw_impl.policy.tensors import Statistics, TensorCache

__all__ = [
    "POLICIES",
    "Arc",
    "Belady",
    "Clock",
    "DeepestLru",
    "Fifo",
    "Lfu",
    "Lru",
    "Mru",
    "Policy",
    "Priority",
    "S3Fifo",
    "Sieve",
    "Slru",
    "Statistics",
    "TensorCache",
]
