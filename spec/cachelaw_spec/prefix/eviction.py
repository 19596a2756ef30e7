"""Which hits an engine must find, since a cache that never hits is perfectly safe.

A full block is *published* once others can hit it. The traits say when that is at the latest.
The judge knows no eviction policy, so it insists on a published block in two cases only:

1. The pool has never been *under pressure*: every allocation since the last reset could have been
   served from unused blocks, so there has been no reason to evict.
2. A running request holds the block, and its tokens were computed only once. Of two copies, an
   engine may have indexed just the other one, and evicted that.
"""

from typing import get_args

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Group, Prompt, common_block_size, prefix_of
from cachelaw_spec.prefix import drafts, windows
from cachelaw_spec.prefix.state import Name, Origin, Request, State
from cachelaw_spec.prefix.traits import Moment

_MOMENTS: tuple[Moment, ...] = get_args(Moment)

HIT_IS_LONGEST = Law(
    "prefix.hit-is-longest",
    "progress",
    "A request hits all of its visible prefix that cannot have been evicted.",
    premise="there has been no pressure, or a running request holds the only copy ever made",
    harm="waste",
)


def check_longest(state: State, text: Prompt, hit_tokens: int) -> Evidence:
    """Judge a lookup, in the state before it."""
    first, *_ = groups = state.config.kv_groups
    if drafts.shortens_hits(state) or not windows.hittable_blocks(first, len(text.tokens)):
        return
    cached = _surely_cached(state)
    possible = windows.possible_hits(groups, text, cached.__contains__)[1:]
    lengths = [length for length in possible if not _splits_media(text, length)]
    if lengths:
        yield HIT_IS_LONGEST
    if missed := [length for length in lengths if length > hit_tokens]:
        origin = cached[first.number, prefix_of(text, first.depends_on(missed[0]))]
        expected, observed = f"a hit of {lengths[-1]} tokens", f"a hit of {hit_tokens}"
        yield Violation(HIT_IS_LONGEST, f"misses a {origin} block", expected, observed)


def _splits_media(text: Prompt, length: int) -> bool:
    """Such a hit is never owed. Some models attend across an image, and compute it in one pass."""
    return any(item.offset < length < item.offset + item.length for item in text.media)


def _surely_cached(state: State) -> dict[Name, Origin]:
    """The blocks of the two cases above."""
    cached = {} if state.under_pressure else dict(state.published)
    for name, request in state.running().items():
        if request.computed_at_reset is not None:
            continue
        for (number, prefix), origin in _published_by(state, name, "commit").items():
            end = state.config.kv_groups[number].decided_by(len(prefix.tokens))
            if not state.under_pressure or state.computed_once.get(prefix.tokens[:end]):
                cached[number, prefix] = origin
    return cached


# When a block is published.


def publish(state: State, holding: State, name: str, now: Moment) -> State:
    """Remember the published blocks that a request has in the state `holding`."""
    if state.under_pressure:
        return state
    return replace(state, published=state.published.updated(_published_by(holding, name, now)))


def _published_by(state: State, name: str, now: Moment) -> dict[Name, Origin]:
    """The blocks that a request holds, and that others must be able to hit by `now`."""
    request, published = state.requests[name], {}
    for group in state.config.kv_groups:
        table = state.table(name, group)
        prefixes = group.block_prefixes(request.content, request.scheduled)
        for index in _worth_caching(state, request, group, min(len(prefixes), len(table))):
            end = len(prefixes[index].tokens)
            origin: Origin = "decoded" if end > request.prompt_length else "prompt"
            if not _is_due(state, request, end, origin, now):
                break
            if _is_whole(state, name, group, index):
                published[group.number, prefixes[index]] = origin
    return published


def _is_whole(state: State, name: str, group: Group, index: int) -> bool:
    """Whether a table's entry has a block. A state must also have stopped at the entry's end."""
    block, end = state.table(name, group)[index], (index + 1) * group.block_size
    if block is None or not group.updates_in_place:
        return block is not None
    request = state.requests[name]
    if group.blocks_for(request.external) == index + 1 and request.scheduled != end:
        return False  # A connector's state only passed through, and the shadow has an older one.
    slot = state.slot_at((block, 0))
    return slot is not None and len(slot.prefix.tokens) == end


def _is_due(state: State, request: Request, end: int, origin: Origin, now: Moment) -> bool:
    """Whether the moment has come for a block that the first `end` tokens decide."""
    traits = state.traits
    moment = traits.prompt_visible_at if origin == "prompt" else traits.decoded_visible_at
    if end > request.computed:  # It has been allocated, and no more.
        return moment == "allocation" and not request.loading
    return _MOMENTS.index(moment) <= _MOMENTS.index(now)


def _worth_caching(state: State, request: Request, group: Group, count: int) -> range:
    """Of its first `count` blocks, all; or if sparse, those that its prompt would read again."""
    if group.reads_everything or not state.config.sparse_windows:
        return range(count)
    hit = windows.hittable_blocks(group, request.prompt_length) * group.block_size
    hit -= hit % common_block_size(state.config.kv_groups)
    return range(group.blocks_behind(hit), min(hit // group.block_size, count))


# When the pool is under pressure.


def note_demand(state: State, blocks: int) -> State:
    """An allocation may want this many blocks. None need be lost until the larger tier is full."""
    demand = state.blocks_taken + blocks + state.traits.spare_blocks
    room = max(state.config.num_blocks, state.config.host_blocks)
    room = min(room, state.config.state_slots or room)
    return replace(state, under_pressure=True) if demand > room else state


def note_taken(before: State, after: State, name: str) -> State:
    """Count the blocks that an allocation has added to a request's tables, beyond its hit."""
    taken = 0
    for group in after.config.state_groups:
        taken += len({*after.table(name, group)} - {*before.table(name, group), None})
    for group in after.config.attention_groups:
        had = len(before.table(name, group)) or after.requests[name].computed // group.block_size
        taken += sum(block is not None for block in after.table(name, group)[had:])
    return note_blocks(after, taken)


def note_blocks(state: State, taken: int) -> State:
    return replace(note_demand(state, taken), blocks_taken=state.blocks_taken + taken)


def note_computed(state: State, request: Request, *, abandoned: bool = False) -> State:
    """Record the blocks that a request's next forward pass completes, or would have."""
    size = state.config.block_size
    ends = range((request.computed // size + 1) * size, request.scheduled + 1, size)
    texts = [request.content.tokens[:end] for end in ends]
    once = {text: text not in state.computed_once and not abandoned for text in texts}
    return replace(state, computed_once=state.computed_once.updated(once))


def note_reset(state: State) -> State:
    """The count starts again, unless some blocks stay in use."""
    in_use = bool(state.running() or state.left_in_flight)
    return replace(state, published=FrozenMap(), blocks_taken=0, under_pressure=in_use)
