"""An adapter for `shared`. Put your cache in place of `SharedCache`, which needs Linux.

Each actor stands for a process. Time is a number that only `tick` moves.
"""

import tempfile
from collections.abc import Sequence
from typing import Any

from cachelaw import Adapter
from cachelaw.engines.reference.shared import TICK_NS, payload_of, settings_for, value_of
from cachelaw_impl.shared import Inline, MissingError, Reference, SharedCache, Transaction
from cachelaw_spec import shared


class MySharedCache:
    def __init__(self, config: shared.Config) -> None:
        """A new, empty cache. `settings_for` turns units and ticks into bytes and seconds."""
        self.now_ns = 0
        self.options: dict[str, Any] = {"evictor": False, "clock": lambda: self.now_ns}
        settings = settings_for(config)
        self.cache = SharedCache.temporary(settings, tempfile.gettempdir(), **self.options)
        self.unit_bytes = settings.capacity_bytes // config.capacity
        self.users: dict[str, SharedCache] = {}
        self.open: dict[str, Transaction] = {}

    def user(self, actor: str) -> SharedCache:
        if actor not in self.users:
            self.users[actor] = SharedCache(self.cache.directory, **self.options)
        return self.users[actor]

    def begin(self, op: shared.Begin) -> shared.Outcome:
        self.open[op.actor] = self.user(op.actor).begin()
        return self.outcome()

    def lookup(self, op: shared.Lookup) -> shared.Outcome:
        transaction = self.open[op.actor]
        return self.outcome(transaction.metadata(op.key) if op.key in transaction else None)

    def touch(self, op: shared.Touch) -> shared.Outcome:
        self.open[op.actor].touch(op.key)
        return self.outcome()

    def offer(self, op: shared.Offer) -> shared.Outcome:
        self.open[op.actor].offer(op.key, payload_of(op.value, op.size, op.key), op.value)
        return self.outcome()

    def commit(self, op: shared.Commit) -> shared.Outcome:
        """Each item is answered with a reference into the cache, or travels inline."""
        answers = [
            shared.Answer(inline=value_of(each.payload, each.key))
            if isinstance(each, Inline)
            else shared.Answer(generation=each.generation)
            for each in self.open.pop(op.actor).commit(op.request)
        ]
        return self.outcome(answers=answers)

    def abort(self, op: shared.Abort) -> shared.Outcome:
        self.open.pop(op.actor).abort()
        return self.outcome()

    def read(self, op: shared.Read) -> shared.Outcome:
        try:
            payload = self.open[op.actor].get(Reference(op.generation, op.key))
        except MissingError:
            return self.outcome()
        return self.outcome(value_of(payload, op.key))

    def release(self, op: shared.Release) -> shared.Outcome:
        self.user(op.actor).release(op.request)
        return self.outcome()

    def evict(self, op: shared.Evict) -> shared.Outcome:
        self.cache.evict()
        return self.outcome()

    def reset(self, op: shared.Reset) -> shared.Outcome:
        self.cache.reset()
        return self.outcome()

    def crash(self, op: shared.Crash) -> shared.Outcome:
        self.open.pop(op.actor, None)
        if user := self.users.pop(op.actor, None):
            user.close()
        return self.outcome()

    def tick(self, op: shared.Tick) -> shared.Outcome:
        self.now_ns += op.ticks * TICK_NS
        return self.outcome()

    def outcome(
        self, value: int | None = None, answers: Sequence[shared.Answer] = ()
    ) -> shared.Outcome:
        """Every answer has what a new transaction would see."""
        with self.cache.begin() as now:
            items = frozenset(
                shared.Item(*at, value_of(now.get(at), at.key), size // self.unit_bytes)
                for at, size in now.sizes().items()
            )
        orphans = len(self.cache.verify())
        return shared.Outcome(value=value, answers=tuple(answers), items=items, orphans=orphans)

    def close(self) -> None:
        """Called before the next cache is opened."""
        for user in (*self.users.values(), self.cache):
            user.close()


adapter = Adapter("shared", MySharedCache, traits=shared.Traits(), engine="mine")
