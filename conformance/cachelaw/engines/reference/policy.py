"""The `policy` contract on `cachelaw_impl.policy`."""

from importlib.metadata import version

from cachelaw.adapter import Adapter
from cachelaw_impl.policy import Lru
from cachelaw_spec.policy import Access, Config, Evict, Outcome, Remove


class ReferencePolicy:
    def __init__(self, config: Config) -> None:
        self.policy: Lru[str] = Lru(config.capacity)

    def access(self, operation: Access) -> Outcome:
        return self.outcome(self.policy.access(operation.key))

    def remove(self, operation: Remove) -> Outcome:
        return self.outcome(self.policy.remove(operation.key))

    def evict(self, _operation: Evict) -> Outcome:
        self.policy.evict()
        return self.outcome(False)

    def outcome(self, hit: bool) -> Outcome:
        return Outcome(hit=hit, resident=frozenset(self.policy))


ADAPTERS = [
    Adapter("policy", ReferencePolicy, subject="lru", profile="lru", version=version("cachelaw"))
]
