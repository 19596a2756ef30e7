"""The `shared` contract on `cachelaw_impl.shared`: real LMDB files, and a virtual clock.

Within one process, each actor is a user of its own, with its own locks. One that crashes is closed,
which to the others looks the same.
"""

import os
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from cachelaw.adapters.adapter import Adapter
from cachelaw_impl.shared import (
    Inline,
    MissingError,
    Reference,
    Settings,
    SharedCache,
    Transaction,
)
from cachelaw_impl.shared.settings import MIB, PAGE_BYTES, PAGE_HEADER_BYTES
from cachelaw_spec import shared as spec
from cachelaw_spec.shared import TORN, Answer, Config, Item, Outcome, Traits

UNIT_BYTES = 2 * PAGE_BYTES
"""With chunks of one page, even the smallest item has two."""
TICK_NS = 250_000_000
"""Under a second, so that whole-second stamps would show."""
KEPT_VIEWS = 2


def settings_for(config: Config) -> Settings:
    return Settings(
        capacity_bytes=config.capacity * UNIT_BYTES,
        max_item_bytes=config.max_item * UNIT_BYTES,
        min_age_seconds=config.min_age * TICK_NS / 1e9,
        grace_seconds=config.grace * TICK_NS / 1e9,
        chunk_bytes=PAGE_BYTES - PAGE_HEADER_BYTES,
        # So much that only `stall` uses it up.
        spare_bytes=MIB + 64 * config.capacity * UNIT_BYTES,
        evict_from=config.evict_from / config.capacity,
        batch_bytes=config.batch * UNIT_BYTES,
        arena_from_bytes=2 * UNIT_BYTES,  # Items of size 1 stay in LMDB.
    )


def payload_of(value: int, size: int, key: str) -> dict[str, Any]:
    """An item that tells whether it is whole, and ends halfway through its last page."""
    chunk = PAGE_BYTES - PAGE_HEADER_BYTES
    length = 2 * size * chunk - chunk // 2 - len(key.encode())
    data = np.frombuffer(Random(value).randbytes(max(0, length)), np.uint8)
    return {"value": value, "size": size, "data": data}


def value_of(payload: Any, key: str) -> int:
    match payload:
        case {"value": int(value), "size": int(size), "data": np.ndarray() as data}:
            whole = data.tobytes() == payload_of(value, size, key)["data"].tobytes()
            return value if whole else TORN
    return TORN


def _items(snapshot: Transaction) -> frozenset[Item]:
    return frozenset(
        Item(*reference, value_of(snapshot.get(reference), reference.key), size // UNIT_BYTES)
        for reference, size in snapshot.sizes().items()
    )


def _decisions(answers: Sequence[Reference | Inline]) -> tuple[Answer, ...]:
    return tuple(
        Answer(inline=value_of(answer.payload, answer.key))
        if isinstance(answer, Inline)
        else Answer(generation=answer.generation)
        for answer in answers
    )


class ReferenceShared:
    def __init__(self, config: Config) -> None:
        self.now_ns = 0
        self.cache = SharedCache.temporary(
            settings_for(config), tempfile.gettempdir(), evictor=False, clock=self.clock
        )
        self.users: dict[str, SharedCache] = {}
        self.transactions: dict[str, Transaction] = {}
        self.views: deque[tuple[Any, str, int]] = deque(maxlen=KEPT_VIEWS)

    def clock(self) -> int:
        return self.now_ns

    def user(self, actor: str) -> SharedCache:
        if actor not in self.users:
            self.users[actor] = SharedCache(self.cache.directory, evictor=False, clock=self.clock)
        return self.users[actor]

    def begin(self, operation: spec.Begin) -> Outcome:
        self.transactions[operation.actor] = self.user(operation.actor).begin()
        return self.outcome()

    def lookup(self, operation: spec.Lookup) -> Outcome:
        transaction, key = self.transactions[operation.actor], operation.key
        return self.outcome(transaction.metadata(key) if key in transaction else None)

    def touch(self, operation: spec.Touch) -> Outcome:
        self.transactions[operation.actor].touch(operation.key)
        return self.outcome()

    def offer(self, operation: spec.Offer) -> Outcome:
        payload = payload_of(operation.value, operation.size, operation.key)
        self.transactions[operation.actor].offer(operation.key, payload, operation.value)
        return self.outcome()

    def commit(self, operation: spec.Commit) -> Outcome:
        return self.outcome(
            answers=self.transactions.pop(operation.actor).commit(operation.request)
        )

    def abort(self, operation: spec.Abort) -> Outcome:
        self.transactions.pop(operation.actor).abort()
        return self.outcome()

    def read(self, operation: spec.Read) -> Outcome:
        reference = Reference(operation.generation, operation.key)
        try:
            payload = self.transactions[operation.actor].view(reference)
        except MissingError:
            return self.outcome()
        self.views.append((payload, operation.key, value := value_of(payload, operation.key)))
        return self.outcome(value)

    def problems(self) -> int:
        """The last few reads are kept as views, whose bytes must not change."""
        changed = [value_of(payload, key) != value for payload, key, value in self.views]
        return len(self.cache.verify()) + sum(changed)

    def release(self, operation: spec.Release) -> Outcome:
        self.user(operation.actor).release(operation.request)
        return self.outcome()

    def evict(self, _operation: spec.Evict) -> Outcome:
        self.cache.evict()
        return self.outcome()

    def reset(self, _operation: spec.Reset) -> Outcome:
        self.cache.reset()
        return self.outcome()

    def crash(self, operation: spec.Crash) -> Outcome:
        self.transactions.pop(operation.actor, None)
        if user := self.users.pop(operation.actor, None):
            user.close()
        return self.outcome()

    def stall(self, _operation: spec.Stall) -> Outcome:
        """Touches would fill the file as well, but would also change the items' ages."""
        while self.cache._churn():
            pass
        return self.outcome()

    def tick(self, operation: spec.Tick) -> Outcome:
        self.now_ns += operation.ticks * TICK_NS
        return self.outcome()

    def outcome(
        self, value: int | None = None, answers: Sequence[Reference | Inline] = ()
    ) -> Outcome:
        with self.cache.begin() as now:
            items = _items(now)
        return Outcome(
            value=value, answers=_decisions(answers), items=items, orphans=self.problems()
        )

    def close(self) -> None:
        for user in (*self.users.values(), self.cache):
            user.close()


class OneOfSeveral(ReferenceShared):
    """A process with one actor. The clock that all share is the length of a file."""

    def __init__(self, config: Config, directory: str) -> None:
        self.ticks = Path(directory, "ticks")
        self.ticks.touch()
        self.cache = SharedCache(
            Path(directory, "cache"), settings_for(config), evictor=False, clock=self.clock
        )
        self.users, self.transactions, self.views = {}, {}, deque(maxlen=KEPT_VIEWS)

    def clock(self) -> int:
        return self.ticks.stat().st_size * TICK_NS

    def user(self, actor: str) -> SharedCache:
        return self.cache

    def begin(self, operation: spec.Begin) -> Outcome:
        self.transactions[operation.actor] = snapshot = self.cache.begin()
        return Outcome(items=_items(snapshot), orphans=self.problems())

    def tick(self, operation: spec.Tick) -> Outcome:
        os.truncate(self.ticks, self.ticks.stat().st_size + operation.ticks)
        return Outcome()

    def outcome(
        self, value: int | None = None, answers: Sequence[Reference | Inline] = ()
    ) -> Outcome:
        return Outcome(value=value, answers=_decisions(answers))


def open_cache(config: Config, directory: str | None = None) -> ReferenceShared:
    return ReferenceShared(config) if directory is None else OneOfSeveral(config, directory)


_LMDB = Adapter(
    "shared",
    open_cache,
    subject="lmdb",
    traits=Traits(stalls=True, processes=True),
    profile="leased",
    version=version("cachelaw"),
)
ADAPTERS = [_LMDB] if sys.platform == "linux" else []
