"""An adapter for `encoder`. Put your cache in place of `EncoderCache`. Keep each method thin."""

from cachelaw import Adapter
from cachelaw_impl.encoder import EncoderCache
from cachelaw_spec import encoder


class MyEncoderCache:
    def __init__(self, config: encoder.Config) -> None:
        """A new, empty cache. There are thousands, so load anything slow at import."""
        self.cache = EncoderCache(config.capacity_embeds)
        self.items: dict[str, tuple[encoder.Item, ...]] = {}

    def arrive(self, op: encoder.Arrive) -> encoder.Space:
        self.items[op.request] = op.items
        return encoder.Space()

    def lookup(self, op: encoder.Lookup) -> encoder.Found:
        """If the item's output is cached, hold it."""
        item = self.items[op.request][op.position]
        return encoder.Found(hit=self.cache.lookup(op.request, op.position, item.key, item.size))

    def admit(self, op: encoder.Admit) -> encoder.Admission:
        """Ask for room, and say what was evicted to make it."""
        item, before = self.items[op.request][op.position], list(self.cache)
        admitted = self.cache.admit(item.size, compute_left=op.compute_left, promised=op.promised)
        evicted = frozenset(str(key) for key in before if key not in self.cache)
        return encoder.Admission(admitted=admitted, evicted=evicted)

    def allocate(self, op: encoder.Allocate) -> encoder.Space:
        item = self.items[op.request][op.position]
        self.cache.allocate(op.request, op.position, item.key, item.size)
        return encoder.Space()

    def release(self, op: encoder.Release) -> encoder.Space:
        self.cache.release(op.request, op.position)
        return encoder.Space()

    def release_all(self, op: encoder.ReleaseAll) -> encoder.Space:
        self.cache.release_all(op.request)
        return encoder.Space()

    def end_step(self, op: encoder.EndStep) -> encoder.Freed:
        """What the worker is told to drop."""
        return encoder.Freed(keys=frozenset(map(str, self.cache.end_step())))


# Declare traits one at a time. A finding that one of them would excuse names it.
traits = encoder.Traits(checks_sizes=False)
adapter = Adapter("encoder", MyEncoderCache, traits=traits, engine="mine")
