"""One model for each policy."""

from dataclasses import dataclass

from cachelaw_spec.contract import Profile
from cachelaw_spec.policy.operations import Access, Config, Evict, Operation, Outcome, Traits


@dataclass(frozen=True)
class Lru:
    config: Config
    keys: tuple[str, ...] = ()
    """The least recently used first."""


def step_lru(lru: Lru, operation: Operation) -> tuple[Lru, Outcome]:
    if isinstance(operation, Evict):
        hit, keys = False, lru.keys[1:]
    else:
        hit = operation.key in lru.keys
        keys = tuple(key for key in lru.keys if key != operation.key)
        if isinstance(operation, Access):
            keys = (*keys, operation.key)[-lru.config.capacity :]
    return Lru(lru.config, keys), Outcome(hit=hit, resident=frozenset(keys))


PROFILES = {
    "lru": Profile("The key whose last access is oldest goes first.", Traits(), Lru, step_lru),
}
