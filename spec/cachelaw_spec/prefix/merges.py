"""Engines that merge duplicates, and so change the table of a running request.

Their worker is given whole tables for every pass, so a block may be swapped for another at any
time. Only the effect counts: the new block must hold what the old one did. An engine that merges
at allocation also lets a request compute into a block that it shares, which harms nobody as long
as it writes just what is there already.
"""

from cachelaw_spec.contract import Evidence
from cachelaw_spec.kv import Address
from cachelaw_spec.prefix import hits, model
from cachelaw_spec.prefix.state import State


def check_swaps(before: State, after: State, name: str) -> Evidence:
    """Each block that has taken another's place is judged as a hit on it."""
    for group in before.config.attention_groups:
        pairs = zip(before.table(name, group), after.table(name, group), strict=False)
        for start in [i * group.block_size for i, (old, new) in enumerate(pairs) if old != new]:
            end = min(start + group.block_size, after.requests[name].scheduled)
            yield from hits.check_reuse(after, name, group, start, end)


def rewritten(state: State, name: str) -> set[Address]:
    """Where a request's next pass writes what is there already, or what another writes too."""
    request = state.requests[name]
    if not state.traits.merges_duplicates or request.computed_at_reset:
        return set()
    return {
        read.address
        for group in state.config.attention_groups
        for read in model.reads(state, name, group, request.computed, request.scheduled)
        if read.fault is None
    }


def twins_in_use(state: State) -> int:
    """How many blocks that nobody holds may still be impossible to evict.

    A hit that is cut short at an image or a checkpoint makes its request compute cached blocks
    again. It may keep its own copies, and hang its later blocks under the cached ones in a tree.
    """
    if not state.traits.merges_duplicates:
        return 0
    size = state.config.block_size
    return sum(
        not state.computed_once.get(request.content.tokens[:end], True)
        for request in state.running().values()
        if request.content.media or state.config.state_groups
        for end in range(size, request.scheduled + 1, size)
    )
