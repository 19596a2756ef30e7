"""What several tests of the eviction policies share."""

import random
from itertools import accumulate

from cachelaw.engines import load_adapters
from cachelaw.simulation.replay import next_uses
from cachelaw_impl.policy import POLICIES, Policy

OURS = {adapter.subject: adapter for adapter in load_adapters("reference", ["policy"])}


class Largest(Policy):
    def __init__(self, capacity):
        super().__init__(capacity)
        self.sizes = {}

    def on_insert(self, key, size):
        self.sizes[key] = size

    def on_hit(self, key):
        pass

    def on_remove(self, key):
        del self.sizes[key]

    def take_victim(self, pinned):
        key = max(self.sizes.keys() - set(pinned), key=self.sizes.get)
        self.on_remove(key)
        return key


def zipf(accesses, keys, seed=0):
    """Popularity is drawn anew half way, which is where the adaptive policies have work to do."""
    source = random.Random(seed)
    weights = list(accumulate(rank**-0.9 for rank in range(1, keys + 1)))
    halves = (source.sample(range(1, keys + 1), keys) for _ in range(2))
    return [
        k for half in halves for k in source.choices(half, cum_weights=weights, k=accesses // 2)
    ]


def our_hits(name, capacity, trace):
    access = POLICIES[name](capacity).access
    if name == "belady":
        return [access(key, next_use=n) for key, n in zip(trace, next_uses(trace), strict=True)]
    return list(map(access, trace))
