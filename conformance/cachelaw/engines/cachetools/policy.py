"""The `policy` contract on cachetools."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import cachetools
from packaging.version import Version

from cachelaw.adapters.adapter import Adapter
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Remove, Traits


class CachetoolsPolicy:
    """A key's value is the access that stored it, which knows its size."""

    def __init__(self, kind: Callable[..., Any], config: Config) -> None:
        self.cache = kind(config.capacity, getsizeof=attrgetter("size"))

    def access(self, operation: Access) -> Outcome:
        stored = self.cache.get(operation.key)
        if stored is None and self.takes(operation):
            self.cache[operation.key] = operation
        return self.outcome(stored is not None, stored)

    def remove(self, operation: Remove) -> Outcome:
        return self.outcome(self.cache.pop(operation.key, None) is not None)

    def evict(self, _operation: Evict) -> Outcome:
        return self.outcome(False, self.cache.popitem()[1] if self.has_victim() else None)

    def takes(self, operation: Access) -> bool:
        """Where this is false, storing is documented to raise."""
        return bool(operation.size <= self.cache.maxsize)

    def has_victim(self) -> bool:
        """Where this is false, `popitem` is documented to raise."""
        return bool(self.cache)

    def outcome(self, hit: bool, stored: Access | None = None) -> Outcome:
        value = stored.value if stored else None
        return Outcome(
            hit=hit, resident=frozenset(self.cache), used=self.cache.currsize, value=value
        )


def _adapter(name: str, kind: Callable[..., Any], *, exact: bool = True) -> Adapter:
    return Adapter(
        "policy",
        partial(CachetoolsPolicy, kind),
        traits=Traits(sizes=True, values=True),
        profile=name if exact else None,
        subject=name,
        version=cachetools.__version__,
    )


_LFU_FIXES_TIES = Version(cachetools.__version__) >= Version("8.0.5")
ADAPTERS = [
    _adapter("lru", cachetools.LRUCache),
    _adapter("fifo", cachetools.FIFOCache),
    _adapter("lfu", cachetools.LFUCache, exact=_LFU_FIXES_TIES),
]
