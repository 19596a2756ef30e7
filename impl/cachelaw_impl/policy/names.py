"""The policies by the names that the spec's profiles have."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from cachelaw_impl.policy.arc import Arc
from cachelaw_impl.policy.base import Policy
from cachelaw_impl.policy.lfu import Lfu
from cachelaw_impl.policy.ranked import Belady, DeepestLru, Priority
from cachelaw_impl.policy.recency import Fifo, Lru, Mru, Slru
from cachelaw_impl.policy.second_chance import Clock, S3Fifo, Sieve

POLICIES: Mapping[str, type[Policy[Any]]] = MappingProxyType(
    {
        "lru": Lru,
        "fifo": Fifo,
        "mru": Mru,
        "lfu": Lfu,
        "clock": Clock,
        "sieve": Sieve,
        "s3-fifo": S3Fifo,
        "arc": Arc,
        "slru": Slru,
        "priority": Priority,
        "deepest-lru": DeepestLru,
        "belady": Belady,
    }
)
