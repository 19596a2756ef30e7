"""An adapter for `policy`. Put your cache in place of `Lru`, and keep each method thin."""

from cachelaw import Adapter
from cachelaw_impl.policy import Lru
from cachelaw_spec.policy import Access, Config, Outcome, Remove, Traits


class MyPolicy:
    def __init__(self, config: Config) -> None:
        """A new, empty cache. There are thousands, so load anything slow at import."""
        self.cache = Lru[str](config.capacity)

    def access(self, op: Access) -> Outcome:
        """Use a key, and store it if it is absent."""
        hit = self.cache.access(op.key)
        return Outcome(hit=hit, resident=frozenset(self.cache))

    def remove(self, op: Remove) -> Outcome:
        hit = op.key in self.cache
        if hit:
            self.cache.remove(op.key)
        return Outcome(hit=hit, resident=frozenset(self.cache))


# Declare further traits one at a time. Without a profile, any order of eviction passes.
traits = Traits(evicts_on_demand=False)
adapter = Adapter("policy", MyPolicy, traits=traits, profile="lru", engine="mine")
