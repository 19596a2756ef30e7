"""The `policy` contract on cachetools."""

import cachetools

from cachelaw.adapter import Adapter
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Remove


class CachetoolsPolicy:
    def __init__(self, config: Config) -> None:
        self.cache: cachetools.Cache[str, bool] = cachetools.LRUCache(config.capacity)

    def access(self, operation: Access) -> Outcome:
        hit = self.cache.get(operation.key, False)
        if not hit:
            self.cache[operation.key] = True
        return Outcome(hit=hit, resident=frozenset(self.cache))

    def remove(self, operation: Remove) -> Outcome:
        hit = self.cache.pop(operation.key, False)
        return Outcome(hit=hit, resident=frozenset(self.cache))

    def evict(self, _operation: Evict) -> Outcome:
        if self.cache:  # On an empty cache, popitem is documented to raise.
            self.cache.popitem()
        return Outcome(resident=frozenset(self.cache))


ADAPTERS = [
    Adapter(
        "policy", CachetoolsPolicy, subject="lru", profile="lru", version=cachetools.__version__
    )
]
