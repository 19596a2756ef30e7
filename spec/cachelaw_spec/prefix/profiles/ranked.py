"""vLLM's pool with another order of eviction: that of a rank which each cached block is given.

Hits, tables and refusals are those of `vllm`. Only its free queue is put in order after each call:

1. Blocks that cache nothing go first, the lowest first. A free block is emptied as soon as it has
   a duplicate.
2. Then the cached block of least rank, and of equals the one freed first. Under full attention, a
   block must wait until no cached block follows it, since those are worthless without it.

A held block is not in the queue, so no order can evict it. Time is a clock that ticks at each
admission and at each release. The orders are in `orders` and `adaptive`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, prefix_of
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.config import Config
from cachelaw_spec.prefix.profiles import vllm
from cachelaw_spec.prefix.state import Name

Labels = FrozenMap[int, Any]
"""What an order calls a request's blocks. A label holds from the block that it stands under."""


@dataclass(frozen=True)
class Usage:
    """What the requests that have held a cached prefix leave behind."""

    released: int
    label: Any
    """These two are from the last of them."""
    uses: int
    created: int
    priority: int


@dataclass(frozen=True)
class Visit:
    """A request, from an admission or resumption to its release."""

    priority: int
    admitted: int = 0
    labels: Labels = field(default_factory=lambda: FrozenMap({0: 0}))


@dataclass(frozen=True)
class Order:
    """Least recently released first. Other orders change some of these methods."""

    config: Config

    def rank(self, usage: Usage) -> float:
        return 0

    def admitted(self, text: Prompt, hit_blocks: int) -> tuple["Order", Labels]:
        """The order once it has seen a request, and its labels for that request's blocks."""
        return self, FrozenMap({0: 0})

    def released(self, labels: Labels, full_blocks: int) -> Labels:
        return labels


@dataclass(frozen=True)
class Cache:
    pool: vllm.Pool
    order: Order
    now: int = 0
    visits: FrozenMap[str, Visit] = field(default_factory=FrozenMap)
    usage: FrozenMap[Name, Usage] = field(default_factory=FrozenMap)
    freed: tuple[int, ...] = ()
    """The free cached blocks, in the order in which they were freed."""


def start(config: Config, order: type[Order]) -> Cache:
    return Cache(vllm.start(config, unkeyed_first=True), order(config))


def step(cache: Cache, operation: ops.Operation) -> tuple[Cache, ops.Outcome]:
    if isinstance(operation, ops.Advance | ops.Extend):  # What a window leaves is ranked at once.
        cache = _move_on(cache, vllm.slide(cache.pool, operation.request), operation.request)
    pool, outcome = vllm.step(cache.pool, operation)
    name = getattr(operation, "request", "")
    if isinstance(operation, ops.Admit):
        cache = replace(cache, visits=cache.visits.updated({name: Visit(operation.priority)}))
    if isinstance(operation, ops.Departure) and name in cache.pool.holdings:
        visit = cache.visits[name]
        labels = cache.order.released(visit.labels, cache.pool.holdings[name].published)
        cache = _tick(cache, name, replace(visit, labels=labels))
    hit_blocks = outcome.hit_tokens // pool.config.block_size
    if isinstance(operation, ops.Admit | ops.Resume) and not outcome.refused:
        order, labels = cache.order.admitted(pool.contents[name], hit_blocks)
        visit = Visit(cache.visits[name].priority, cache.now + 1, labels)
        cache = _tick(replace(cache, order=order), name, visit)
    return _move_on(cache, pool, name, hit_blocks), outcome


def victims(cache: Cache) -> Iterator[int]:
    """The free cached blocks, in the order in which they would be evicted."""
    names = {block: name for name, block in cache.pool.keys}
    waiting = sorted(cache.freed, key=lambda block: cache.order.rank(cache.usage[names[block]]))
    follows = {block: _name_before(cache.pool.config, names[block]) for block in waiting}
    followers = Counter(follows.values())
    while waiting:
        victim = next(block for block in waiting if not followers[names[block]])
        waiting.remove(victim)
        followers[follows[victim]] -= 1
        yield victim


def _name_before(config: Config, name: Name) -> Name | None:
    """The block without which this one could not be hit. A window's blocks have none."""
    group, prefix = name
    length = len(prefix.tokens) - config.block_size
    needed = config.kv_groups[group].reads_everything and length > 0
    return (group, prefix_of(prefix, length)) if needed else None


def _tick(cache: Cache, request: str, visit: Visit) -> Cache:
    return replace(cache, now=cache.now + 1, visits=cache.visits.updated({request: visit}))


def _move_on(cache: Cache, pool: vllm.Pool, request: str, hit_blocks: int = 0) -> Cache:
    """Take note of what one request has evicted or let go of, and put the queue in order."""
    before, after = _blocks_of(cache.pool, request), _blocks_of(pool, request)
    taken = {block for block, index in after.items() if block not in before and index >= hit_blocks}
    survivors = {
        name for name, block in set(cache.pool.keys) & set(pool.keys) if block not in taken
    }
    usage = {name: each for name, each in cache.usage.items() if name in survivors}
    for name, block in pool.keys:
        if block in before and block not in after:
            usage[name] = _used(usage.get(name), cache.visits[request], before[block], cache.now)

    copies, free = Counter(name for name, _ in pool.keys), set(pool.free)
    keys = tuple(
        (name, block) for name, block in pool.keys if copies[name] == 1 or block not in free
    )
    cached = free & {block for _, block in keys}
    freed = tuple(block for block in dict.fromkeys(cache.freed + pool.free) if block in cached)
    cache = replace(cache, pool=replace(pool, keys=keys), usage=FrozenMap(usage), freed=freed)
    queue = tuple(chain(sorted(free - cached), victims(cache)))
    return replace(cache, pool=replace(cache.pool, free=queue))


def _blocks_of(pool: vllm.Pool, request: str) -> dict[int, int]:
    """Each block that a request holds, with its index in its table."""
    tables = pool.holdings[request].tables if request in pool.holdings else ()
    return {block: index for table in tables for index, block in enumerate(table) if block}


def _used(earlier: Usage | None, visit: Visit, index: int, now: int) -> Usage:
    label = visit.labels[max(first for first in visit.labels if first <= index)]
    if earlier is None:
        return Usage(now, label, 1, visit.admitted, visit.priority)
    created, priority = min(earlier.created, visit.admitted), max(earlier.priority, visit.priority)
    return Usage(now, label, earlier.uses + 1, created, priority)
