"""The index of a paged KV prefix cache: which request holds which blocks, and what they contain.

`cachelaw_impl.kv` has the tensors that go with it.
"""

from cachelaw_impl.prefix.allocation import Allocation
from cachelaw_impl.prefix.cache import PrefixCache, UnknownRequestError
from cachelaw_impl.prefix.events import KVEvent, block_keys
from cachelaw_impl.prefix.eviction import POLICY_NAMES, EvictionOrder, TailLru, Usage, Visit
from cachelaw_impl.prefix.groups import Layers
from cachelaw_impl.prefix.host import Transfer
from cachelaw_impl.prefix.request import MediaItem

HybridCache = PrefixCache

__all__ = [
    "POLICY_NAMES",
    "Allocation",
    "EvictionOrder",
    "HybridCache",
    "KVEvent",
    "Layers",
    "MediaItem",
    "PrefixCache",
    "TailLru",
    "Transfer",
    "UnknownRequestError",
    "Usage",
    "Visit",
    "block_keys",
]
