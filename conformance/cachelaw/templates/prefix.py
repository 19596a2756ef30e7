"""An adapter for `prefix`. Put your cache in place of `PrefixCache`, and keep each method thin."""

from cachelaw import Adapter
from cachelaw_impl.prefix import Allocation, PrefixCache
from cachelaw_spec import prefix


class MyPrefixCache:
    def __init__(self, config: prefix.Config) -> None:
        """A new, empty cache. There are thousands, so load anything slow at import."""
        self.cache = PrefixCache(config.num_blocks, config.block_size, publish="commit")
        self.running: set[str] = set()

    def admit(self, op: prefix.Admit) -> prefix.Outcome:
        """Look a prompt up, and give slots to the hit and to up to `chunk` tokens more."""
        got = self.cache.admit(op.request, op.prompt.tokens, chunk=op.chunk, salt=op.prompt.salt)
        return self.started(op.request, got)

    def resume(self, op: prefix.Resume) -> prefix.Outcome:
        """The same for a preempted request, with all that it has decoded."""
        return self.started(op.request, self.cache.resume(op.request, op.chunk))

    def advance(self, op: prefix.Advance) -> prefix.Outcome:
        """Give slots to the next chunk."""
        return self.outcome(refused=self.cache.advance(op.request, op.chunk) is None)

    def extend(self, op: prefix.Extend) -> prefix.Outcome:
        """Append decoded tokens, which stay even if they get no slots."""
        return self.outcome(refused=self.cache.extend(op.request, op.tokens) is None)

    def commit(self, op: prefix.Commit) -> prefix.Outcome:
        """The forward pass has written every slot that was given out."""
        self.cache.commit()
        return self.outcome()

    def release(self, op: prefix.Release | prefix.Abort) -> prefix.Outcome:
        self.cache.release(op.request)
        self.running.discard(op.request)
        return self.outcome()

    abort = release

    def preempt(self, op: prefix.Preempt) -> prefix.Outcome:
        self.cache.preempt(op.request)
        self.running.remove(op.request)
        return self.outcome()

    def reset(self, op: prefix.Reset) -> prefix.Outcome:
        return self.outcome(refused=not self.cache.reset())

    def started(self, request: str, got: Allocation | None) -> prefix.Outcome:
        if got is None:
            return self.outcome(refused=True)
        self.running.add(request)
        return self.outcome(hit_tokens=got.hit_tokens)

    def outcome(self, refused: bool = False, hit_tokens: int = 0) -> prefix.Outcome:
        """Every answer has the block table of each running request."""
        tables = {name: tuple(self.cache.block_table(name).tolist()) for name in self.running}
        return prefix.Outcome(refused=refused, hit_tokens=hit_tokens, tables=tables)


# Declare traits one at a time. A finding that one of them would excuse names it.
adapter = Adapter("prefix", MyPrefixCache, traits=prefix.Traits(salt=True), engine="mine")
