"""A complete adapter. Run it with `cachelaw check examples/prefix_adapter.py:adapter`."""

from tiny_engine import BlockManager

from cachelaw import Adapter
from cachelaw_spec.prefix import Outcome, Traits


class TinyEngine:
    def __init__(self, config):
        self.manager = BlockManager(config.num_blocks, config.block_size)
        self.tokens, self.salt, self.scheduled = {}, {}, {}

    def admit(self, op):
        self.tokens[op.request], self.salt[op.request] = op.prompt.tokens, op.prompt.salt
        return self.resume(op)

    def resume(self, op):
        hit = self.manager.match(self.tokens[op.request][:-1], self.salt[op.request])
        return self.schedule(op.request, len(hit) * self.manager.block_size, op.chunk, hit)

    def advance(self, op):
        return self.schedule(op.request, self.scheduled[op.request], op.chunk)

    def extend(self, op):
        self.tokens[op.request] += op.tokens
        return self.schedule(op.request, self.scheduled[op.request], None)

    def commit(self, op):
        for name in self.manager.tables:
            computed = self.tokens[name][: self.scheduled[name]]
            self.manager.mark_computed(name, computed, self.salt[name])
        return self.outcome()

    def release(self, op):
        self.manager.release(op.request)
        return self.outcome()

    abort = preempt = release

    def reset(self, op):
        return self.outcome(refused=not self.manager.flush())

    def schedule(self, name, start, chunk, hit=()):
        end = len(self.tokens[name][: start + chunk if chunk else None])
        if not self.manager.allocate(name, end, hit):
            return self.outcome(refused=True)
        self.scheduled[name] = end
        return self.outcome(hit_tokens=start if hit else 0)

    def outcome(self, **answer):
        return Outcome(tables=self.manager.tables, free_blocks=len(self.manager.free), **answer)


adapter = Adapter("prefix", TinyEngine, traits=Traits(salt=True), engine="tiny", version="1.0")
