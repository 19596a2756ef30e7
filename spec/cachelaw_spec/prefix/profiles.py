"""vLLM's exact choices: which blocks a request is given, and so which prefixes are evicted.

Free blocks wait in one line, and allocation takes from its front. Taking a block that still has a
key is the eviction. Block 0 is a placeholder, so ids start at 1.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import assert_never

from cachelaw_spec.contract import Profile
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix.identity import Lora, Prompt, followed_by, prefix_of, weights_differ
from cachelaw_spec.prefix.operations import (
    Abort,
    Admit,
    Advance,
    Commit,
    Config,
    Extend,
    Operation,
    Outcome,
    Preempt,
    Release,
    Reset,
    Resume,
)
from cachelaw_spec.prefix.traits import Traits


@dataclass(frozen=True)
class Pool:
    config: Config
    unkeyed_first: bool
    """Whether a released block without a key joins the front of the line, or the back."""
    line: tuple[int, ...]
    keys: tuple[tuple[Prompt, int], ...] = ()
    """Each published prefix with its block, oldest first. A prefix may have several blocks."""
    contents: FrozenMap[str, Prompt] = field(default_factory=FrozenMap)
    scheduled: FrozenMap[str, int] = field(default_factory=FrozenMap)
    tables: FrozenMap[str, tuple[int, ...]] = field(default_factory=FrozenMap)
    loras: frozenset[Lora] = frozenset()


def start(config: Config, *, unkeyed_first: bool) -> Pool:
    return Pool(config, unkeyed_first, line=tuple(range(1, config.num_blocks + 1)))


def step(pool: Pool, operation: Operation) -> tuple[Pool, Outcome]:
    hit: tuple[int, ...] = ()
    granted: Pool | None
    match operation:
        case Admit(name, prompt, chunk):
            hit = lookup(pool, prompt)
            pool = replace(pool, loras=pool.loras | {prompt.lora} if prompt.lora else pool.loras)
            granted = allocate(_with_content(pool, name, prompt), name, hit, chunk)
        case Resume(name, chunk):
            hit = lookup(pool, pool.contents[name])
            granted = allocate(pool, name, hit, chunk)
        case Advance(name, chunk):
            granted = allocate(pool, name, (), chunk)
        case Extend(name, tokens, drafts):
            pool = _with_content(pool, name, followed_by(pool.contents[name], tokens))
            granted = allocate(pool, name, (), None, len(drafts))
        case Commit():
            granted = pool
        case Preempt(name):
            granted = release(pool, name)
        case Release(name) | Abort(name):
            granted = replace(release(pool, name), contents=pool.contents.without([name]))
        case Reset():
            granted = None if pool.tables else replace(pool, keys=())
        case _:
            assert_never(operation)
    pool, hit = (granted, hit) if granted else (pool, ())
    return pool, Outcome(
        refused=granted is None,
        hit_tokens=len(hit) * pool.config.block_size,
        tables=pool.tables,
        free_blocks=len(pool.line),
    )


def lookup(pool: Pool, content: Prompt) -> tuple[int, ...]:
    """The unbroken run of cached blocks short of the last token. The oldest copy serves."""
    oldest_copy, size = dict(reversed(pool.keys)), pool.config.block_size
    hit: list[int] = []
    for length in range(size, len(content.tokens), size):
        if (block := oldest_copy.get(prefix_of(content, length))) is None:
            break
        hit.append(block)
    return tuple(hit)


def allocate(
    pool: Pool, name: str, hit: tuple[int, ...], chunk: int | None, drafts: int = 0
) -> Pool | None:
    """Hold the hit, take the missing blocks, and at once publish those that will be full."""
    content, size = pool.contents[name], pool.config.block_size
    begin, length = pool.scheduled.get(name, len(hit) * size), len(content.tokens)
    end = min(begin + (chunk or length), length)
    table = pool.tables.get(name, hit)
    line = tuple(block for block in pool.line if block not in hit)
    missing = max(0, pool.config.blocks_for(end + drafts) - len(table))
    gated = pool.config.whole_prompt_must_fit and name not in pool.tables
    if (pool.config.blocks_for(length) - len(table) if gated else missing) > len(line):
        return None
    taken, line = line[:missing], line[missing:]
    table += taken
    keys = [(prefix, block) for prefix, block in pool.keys if block not in taken]
    for index in range(begin // size, end // size):
        keys.append((prefix_of(content, (index + 1) * size), table[index]))
    return replace(
        pool,
        line=line,
        keys=tuple(keys),
        scheduled=pool.scheduled.updated({name: end}),
        tables=pool.tables.updated({name: table}),
    )


def release(pool: Pool, name: str) -> Pool:
    """Blocks that lose their last holder join the line, the deepest first."""
    tables = pool.tables.without([name])
    held = {block for table in tables.values() for block in table}
    keyed = {block for _, block in pool.keys}
    freed = [block for block in reversed(pool.tables.get(name, ())) if block not in held]
    front = [block for block in freed if pool.unkeyed_first and block not in keyed]
    back = [block for block in freed if block not in front]
    line = (*front, *pool.line, *back)
    return replace(pool, line=line, tables=tables, scheduled=pool.scheduled.without([name]))


def binds(pool: Pool) -> bool:
    """The profile has no host tier, and releases rightly differ in how they key an adapter."""
    distinct = all(weights_differ(one, other) for one, other in combinations(pool.loras, 2))
    return distinct and not pool.config.host_blocks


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

PROFILES = {
    "vllm-0.11": Profile(
        "The least recently released block goes first, the deepest of a request first.",
        _TRAITS,
        partial(start, unkeyed_first=False),
        step,
        binds,
    ),
    "vllm-0.35": Profile(
        "The same, except that released blocks without a key go before all others.",
        _TRAITS,
        partial(start, unkeyed_first=True),
        step,
        binds,
    ),
}
