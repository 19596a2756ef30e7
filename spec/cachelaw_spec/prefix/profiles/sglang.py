"""SGLang's exact choices: when pages enter its radix tree, and which leave it for how many slots.

Free blocks wait in one queue, and allocation takes from its front. Cached blocks are not in it.
Block 0 is a placeholder, so ids start at 1.
"""

from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import assert_never

from cachelaw_spec.contract import Profile
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Lora, Prompt, followed_by, weights_differ
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.config import Config
from cachelaw_spec.prefix.profiles.radix_tree import Rank, Tree, evict, insert, match
from cachelaw_spec.prefix.traits import Traits

RANKS: dict[str, Rank] = {
    "lru": lambda page: (page.used,),
    "lfu": lambda page: (page.hits, page.used),
    "fifo": lambda page: (page.created,),
    "priority": lambda page: (page.priority, page.used),
}


@dataclass(frozen=True)
class Request:
    content: Prompt
    prompt_length: int
    priority: int
    table: tuple[int, ...] = ()
    scheduled: int = 0
    entered: int = 0
    """How many of its pages it has entered in the tree."""
    decoding: bool = False


@dataclass(frozen=True)
class Pool:
    config: Config
    policy: str
    free: tuple[int, ...]
    tree: Tree = field(default_factory=Tree)
    requests: FrozenMap[str, Request] = field(default_factory=FrozenMap)
    prefilling: tuple[str, ...] = ()
    """The requests whose pages the next commit enters. Decoded pages wait for the release."""
    loras: frozenset[Lora] = frozenset()


def start(config: Config, *, policy: str) -> Pool:
    return Pool(config, policy, free=tuple(range(1, config.num_blocks + 1)))


def step(pool: Pool, operation: ops.Operation) -> tuple[Pool, ops.Outcome]:
    """What SGLang's radix cache answers, when it is called as its scheduler calls it."""
    granted, hit = True, 0
    match operation:
        case ops.Admit(name, prompt, chunk):
            pool = replace(pool, loras=pool.loras | {prompt.lora} if prompt.lora else pool.loras)
            pool = _store(pool, name, Request(prompt, len(prompt.tokens), operation.priority))
            pool, granted, hit = resume(pool, name, chunk)
            pool = pool if granted else replace(pool, requests=pool.requests.without([name]))
        case ops.Resume(name, chunk):
            pool, granted, hit = resume(pool, name, chunk)
        case ops.Advance(name, chunk):
            pool, granted = allocate(pool, name, chunk)
        case ops.Extend(name, tokens):
            request = pool.requests[name]
            request = replace(request, content=followed_by(request.content, tokens))
            pool, granted = allocate(_store(pool, name, request), name, None)
        case ops.Commit():
            before = pool
            for name in pool.prefilling:
                pool = checkpoint(pool, name)
            pool = give_back(replace(pool, prefilling=()), _tables(before, before.prefilling))
        case ops.Preempt(name):
            pool = leave(pool, name, pool.requests[name].table)
        case ops.Release(name) | ops.Abort(name):
            table = pool.requests[name].table
            pool = checkpoint(pool, name) if isinstance(operation, ops.Release) else pool
            pool = replace(leave(pool, name, table), requests=pool.requests.without([name]))
        case ops.Reset():
            pool = replace(pool, free=start(pool.config, policy=pool.policy).free, tree=Tree())
        case _:
            assert_never(operation)
    tables = FrozenMap({name: each.table for name, each in pool.requests.items() if each.table})
    return pool, ops.Outcome(
        refused=not granted, hit_tokens=hit, tables=tables, free_blocks=_free_blocks(pool)
    )


def resume(pool: Pool, name: str, chunk: int | None) -> tuple[Pool, bool, int]:
    """A lookup touches and splits nodes even if the request is then refused."""
    request = pool.requests[name]
    tree, blocks = match(pool.tree, _path(pool, request, len(request.content.tokens) - 1))
    pool, hit = replace(pool, tree=tree), len(blocks) * pool.config.block_size
    holding = _store(pool, name, replace(request, table=blocks, scheduled=hit))
    after, granted = allocate(holding, name, chunk)
    return (after, True, hit) if granted else (pool, False, 0)


def allocate(pool: Pool, name: str, chunk: int | None) -> tuple[Pool, bool]:
    """A prefill makes room for a page more than its tokens, and each decoded token for a page."""
    request, size = pool.requests[name], pool.config.block_size
    length = len(request.content.tokens)
    end = min(request.scheduled + (chunk or length), length)
    missing = pool.config.blocks_for(end) - len(request.table)
    if request.decoding:
        pool = make_room(pool, missing * size)
    if missing > _free_blocks(pool):
        return pool, False
    if request.decoding:
        for position in range(request.scheduled, end):
            pool = _take(make_room(pool, size), name, position + 1)
        return pool, True
    pool = make_room(pool, end - request.scheduled + (size if size > 1 else 0))
    pool = _store(pool, name, replace(request, decoding=end == length))
    return replace(_take(pool, name, end), prefilling=(*pool.prefilling, name)), True


def make_room(pool: Pool, slots: int) -> Pool:
    """Evict whole leaves until this many slots are free, or all that is left is held."""
    while len(pool.free) * pool.config.block_size < slots:
        tree, blocks = evict(pool.tree, RANKS[pool.policy], _held(pool))
        if not blocks:
            break
        pool = give_back(replace(pool, tree=tree), blocks)
    return pool


def checkpoint(pool: Pool, name: str) -> Pool:
    """Enter a request's full pages, and swap its duplicates for the tree's.

    If it has decoded pages, the prompt's become a node of their own, one priority higher.
    """
    request = pool.requests[name]
    path = _path(pool, request, request.scheduled)
    tree = insert(pool.tree, path, request.table, request.priority, request.entered)
    if 0 < (prompt := request.prompt_length // pool.config.block_size) < len(path):
        tree = insert(tree, path[:prompt], request.table, request.priority + 1, prompt)
    table = (*(tree.pages[prefix].block for prefix in path), *request.table[len(path) :])
    return _store(replace(pool, tree=tree), name, replace(request, table=table, entered=len(path)))


def leave(pool: Pool, name: str, table: tuple[int, ...]) -> Pool:
    """The request gives up these blocks, and keeps its tokens."""
    old = pool.requests[name]
    pool = _store(pool, name, Request(old.content, old.prompt_length, old.priority))
    others = tuple(other for other in pool.prefilling if other != name)
    return give_back(replace(pool, prefilling=others), table)


def give_back(pool: Pool, blocks: tuple[int, ...]) -> Pool:
    """Those that are neither held nor cached join the queue: pages in front, tokens behind."""
    kept = _held(pool) | {page.block for page in pool.tree.pages.values()}
    freed = tuple(block for block in blocks if block not in kept)
    paged = pool.config.block_size > 1
    return replace(pool, free=freed + pool.free if paged else pool.free + freed)


def binds(pool: Pool) -> bool:
    """Releases rightly differ in keying an adapter, so any two must be plainly different."""
    return all(weights_differ(one, other) for one, other in combinations(pool.loras, 2))


def _take(pool: Pool, name: str, end: int) -> Pool:
    request = pool.requests[name]
    count = pool.config.blocks_for(end) - len(request.table)
    request = replace(request, table=request.table + pool.free[:count], scheduled=end)
    return _store(replace(pool, free=pool.free[count:]), name, request)


def _path(pool: Pool, request: Request, length: int) -> list[Prompt]:
    return pool.config.kv_groups[0].block_prefixes(request.content, length)


def _tables(pool: Pool, names: tuple[str, ...]) -> tuple[int, ...]:
    return tuple(block for name in names for block in pool.requests[name].table)


def _held(pool: Pool) -> set[int]:
    return {block for request in pool.requests.values() for block in request.table}


def _free_blocks(pool: Pool) -> int:
    return pool.config.num_blocks - len(_held(pool))


def _store(pool: Pool, name: str, request: Request) -> Pool:
    return replace(pool, requests=pool.requests.updated({name: request}))


_TRAITS = Traits(
    salt=True,
    lora=True,
    media=True,
    priorities=True,
    decoded_visible_at="release",
    merges_duplicates=True,
    spare_blocks=2,
    refusal_evicts=True,
    caller_guards_reset=True,
)
_SUMMARIES = {
    "lru": "A radix tree, from which the least recently used leaf goes first, whole.",
    "lfu": "The leaf that the fewest requests have entered, and of those the least recently used.",
    "fifo": "The leaf that was entered first.",
    "priority": "The leaf with the lowest priority, and of those the least recently used.",
}
PROFILES = {
    f"sglang-{policy}": Profile(summary, _TRAITS, partial(start, policy=policy), step, binds)
    for policy, summary in _SUMMARIES.items()
}
