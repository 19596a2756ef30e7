"""vLLM's exact choices: which blocks a request is given, and so which prefixes are evicted.

Free blocks wait in one queue, and allocation takes from its front. Taking a block that still has a
key is the eviction. Block 0 is a placeholder, so ids start at 1.
"""

from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain, combinations, product
from typing import assert_never

from cachelaw_spec.contract import Profile
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Lora, Prompt, Table, followed_by, weights_differ
from cachelaw_spec.prefix import operations as ops
from cachelaw_spec.prefix.config import Config
from cachelaw_spec.prefix.state import Name
from cachelaw_spec.prefix.traits import Traits
from cachelaw_spec.prefix.windows import possible_hits


@dataclass(frozen=True)
class Holding:
    """What a running request has."""

    tables: tuple[Table, ...]
    scheduled: int
    published: int
    """How many leading blocks have had their turn to be named."""
    loading: bool = False


@dataclass(frozen=True)
class Pool:
    config: Config
    unkeyed_first: bool
    """Whether a released block without a key joins the front of the free queue, or the back."""
    free: tuple[int, ...]
    """The queue of blocks that nobody holds, cached ones included."""
    keys: tuple[tuple[Name, int], ...] = ()
    """Each published name with its block, oldest first. A name may have several blocks."""
    contents: FrozenMap[str, Prompt] = field(default_factory=FrozenMap)
    holdings: FrozenMap[str, Holding] = field(default_factory=FrozenMap)
    loras: frozenset[Lora] = frozenset()


def start(config: Config, *, unkeyed_first: bool) -> Pool:
    return Pool(config, unkeyed_first, free=tuple(range(1, config.num_blocks + 1)))


def step(pool: Pool, operation: ops.Operation) -> tuple[Pool, ops.Outcome]:
    """What vLLM's `KVCacheManager` answers. A refusal leaves None for the granted pool."""
    hit = 0
    granted: Pool | None
    match operation:
        case ops.Admit(name, prompt):
            pool = replace(pool, loras=pool.loras | {prompt.lora}) if prompt.lora else pool
            granted, hit = admit(_with_content(pool, name, prompt), operation)
        case ops.Resume():
            granted, hit = admit(pool, operation)
        case ops.Advance(name, chunk):
            pool = slide(pool, name)
            granted = allocate(pool, name, pool.holdings[name], chunk)
        case ops.Extend(name, tokens, drafts):
            pool = slide(_with_content(pool, name, followed_by(pool.contents[name], tokens)), name)
            granted = allocate(pool, name, pool.holdings[name], None, len(drafts))
        case ops.Commit():
            loaded = [name for name, holding in pool.holdings.items() if holding.loading]
            granted = reduce(publish, loaded, pool)
        case ops.Preempt(name):
            granted = release(pool, name)
        case ops.Release(name) | ops.Abort(name):
            granted = replace(release(pool, name), contents=pool.contents.without([name]))
        case ops.Reset():
            granted = None if pool.holdings else replace(pool, keys=())
        case _:
            assert_never(operation)
    pool = granted or pool
    first, *others = (
        {name: holding.tables[group] for name, holding in pool.holdings.items()}
        for group in pool.config.groups
    )
    return pool, ops.Outcome(
        refused=granted is None,
        hit_tokens=hit if granted else 0,
        tables=first,
        other_tables=tuple(others),
        free_blocks=len(pool.free),
    )


def admit(pool: Pool, operation: ops.Admit | ops.Resume) -> tuple[Pool | None, int]:
    """The longest hit that every group can serve, each block by its oldest copy."""
    config, content = pool.config, pool.contents[operation.request]
    oldest_copy = dict(reversed(pool.keys))
    hit = possible_hits(config.kv_groups, content, oldest_copy.__contains__)[-1]
    position, count = max(hit, operation.external), hit // config.block_size
    tables: tuple[Table, ...] = ()
    for group in config.kv_groups:
        behind = group.blocks_behind(position)
        prefixes = group.block_prefixes(content, group.depends_on(hit))[behind:]
        tables += ((None,) * behind + tuple(oldest_copy[group.number, each] for each in prefixes),)
    holding = Holding(tables, position, count, loading=operation.delayed and position > hit)
    return allocate(pool, operation.request, holding, operation.chunk), hit


def allocate(
    pool: Pool, name: str, holding: Holding, chunk: int | None, drafts: int = 0
) -> Pool | None:
    """Hold the hit, take blocks for a connector's tokens and then for the rest, and publish."""
    config, length = pool.config, len(pool.contents[name].tokens)
    end = slots = holding.scheduled
    if not holding.loading:
        end = min(end + (chunk or length), length)
        slots = min(config.kv_groups[0].depends_on(end + drafts), config.pool_tokens)
    tables, held = list(holding.tables), set(chain(*holding.tables))
    free = tuple(block for block in pool.free if block not in held)
    gated = config.whole_prompt_must_fit and name not in pool.holdings
    needed = config.blocks_for(max(slots, length if gated else 0))
    if sum(max(0, needed - len(table)) for table in tables) > len(free):
        return None
    for positions, group in product((holding.scheduled, slots), config.groups):
        missing = max(0, config.blocks_for(positions) - len(tables[group]))
        tables[group], free = tables[group] + free[:missing], free[missing:]
    taken = set(chain(*tables)) - held
    keys = tuple(entry for entry in pool.keys if entry[1] not in taken)
    holding = Holding(tuple(tables), end, holding.published, holding.loading)
    pool = replace(pool, free=free, keys=keys, holdings=pool.holdings.updated({name: holding}))
    return pool if holding.loading else publish(pool, name)


def publish(pool: Pool, name: str) -> Pool:
    """Name the blocks that will be full after the forward pass, once their tokens decide them."""
    config, content, holding = pool.config, pool.contents[name], pool.holdings[name]
    end = min(config.kv_groups[0].depends_on(holding.scheduled), len(content.tokens))
    prefixes = config.kv_groups[0].block_prefixes(content, end)
    keys = tuple(
        ((group, prefixes[index]), block)
        for group, index in product(config.groups, range(holding.published, len(prefixes)))
        if (block := holding.tables[group][index]) is not None
    )
    holding = Holding(holding.tables, holding.scheduled, len(prefixes))
    return replace(pool, keys=pool.keys + keys, holdings=pool.holdings.updated({name: holding}))


def slide(pool: Pool, name: str) -> Pool:
    """Give back what lies behind the windows, even if the allocation is then refused."""
    holding = pool.holdings[name]
    behind = [group.blocks_behind(holding.scheduled) for group in pool.config.kv_groups]
    if not any(behind):
        return pool
    pairs = zip(behind, holding.tables, strict=True)
    slid = replace(holding, tables=tuple((None,) * count + table[count:] for count, table in pairs))
    return _give_back(pool, holding, pool.holdings.updated({name: slid}))


def release(pool: Pool, name: str) -> Pool:
    """A preempted request has nothing left to give back."""
    if name not in pool.holdings:
        return pool
    return _give_back(pool, pool.holdings[name], pool.holdings.without([name]))


def _give_back(pool: Pool, old: Holding, holdings: FrozenMap[str, Holding]) -> Pool:
    """Blocks that lose their last holder join the queue, group by group and the deepest first."""
    held = {block for holding in holdings.values() for block in chain(*holding.tables)}
    keyed, free = {block for _, block in pool.keys}, pool.free
    for table in old.tables:
        freed = [block for block in reversed(table) if block is not None and block not in held]
        front = [block for block in freed if pool.unkeyed_first and block not in keyed]
        free = (*front, *free, *(block for block in freed if block not in front))
    return replace(pool, free=free, holdings=holdings)


def binds(pool: Pool) -> bool:
    """It has only plain `windows` and no host tier. Releases rightly differ in keying a LoRA."""
    distinct = all(weights_differ(one, other) for one, other in combinations(pool.loras, 2))
    config = pool.config
    return distinct and not (config.host_blocks or config.sparse_windows or config.layers)


def _with_content(pool: Pool, name: str, content: Prompt) -> Pool:
    return replace(pool, contents=pool.contents.updated({name: content}))


_TRAITS = Traits(
    salt=True,
    lora=True,
    media=True,
    embeds=True,
    drafts=True,
    gates_whole_prompts=True,
    prompt_visible_at="allocation",
    decoded_visible_at="allocation",
    caller_ensures_written=True,
)
_SUMMARIES = {
    "vllm-0.11": "The least recently released block goes first, the deepest of a request first.",
    "vllm-0.35": "The same, except that released blocks without a key go before all others.",
}
PROFILES = {
    name: Profile(summary, _TRAITS, partial(start, unkeyed_first=name == "vllm-0.35"), step, binds)
    for name, summary in _SUMMARIES.items()
}
