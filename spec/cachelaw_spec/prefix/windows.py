"""Several KV groups, of which some read only a window of the text.

A request has a table in each group, and all draw on one pool. Blocks that a group will never read
again are given back, and leave a gap (None) in its table. A hit needs no block there either.
"""

from collections.abc import Callable, Iterable

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.kv import Group, Prompt
from cachelaw_spec.prefix.state import Name, State


def hittable_blocks(group: Group, length: int) -> int:
    """How many blocks a text of this length may hit. Its last token is always computed."""
    return min(group.decided_by(length), length - 1) // group.block_size


def hittable_prefixes(group: Group, text: Prompt) -> list[Prompt]:
    """What each of those blocks is looked up by."""
    positions = hittable_blocks(group, len(text.tokens)) * group.block_size
    return group.block_prefixes(text, group.depends_on(positions))


def possible_hits(groups: Iterable[Group], text: Prompt, has: Callable[[Name], bool]) -> list[int]:
    """The lengths from which every group `has` all the blocks that it will read, in order from 0.

    Under a window, a length can be possible although a shorter one is not.
    """
    served = []
    for group in groups:
        lengths, last_missing = {0}, 0
        for count, prefix in enumerate(hittable_prefixes(group, text), 1):
            if not has((group.number, prefix)):
                last_missing = count
            elif last_missing <= group.blocks_behind(count * group.block_size):
                lengths.add(count * group.block_size)
        served.append(lengths)
    return sorted(set.intersection(*served))


WINDOW_IS_BACKED = Law(
    "prefix.window-is-backed",
    "safety",
    "From its hit on, a request has real blocks for every position that a window will read.",
    premise="a request's table has a gap behind a window",
    needs="layouts",
    harm="wrong-data",
)


def check_backed(before: State, after: State, group: Group) -> Evidence:
    """A gap is judged when it opens."""
    for name, request in after.running().items():
        old, new = before.table(name, group), after.table(name, group)
        if new.count(None) > old.count(None):
            yield WINDOW_IS_BACKED
            if None in new[group.blocks_behind(request.position) :]:
                start = group.first_read(request.position)
                cause = "released too early" if old else "a gap in a hit's window"
                expected = f"blocks for {name} in group {group.number} from position {start} on"
                yield Violation(WINDOW_IS_BACKED, cause, expected, f"blocks {list(new)}")


WINDOW_SLIDES = Law(
    "prefix.window-slides",
    "progress",
    "A request that is given slots holds no block that lies wholly behind its window.",
    premise="an allocation begins more than a block beyond a window",
    needs="layouts",
    harm="waste",
)


def check_slid(state: State, name: str) -> Evidence:
    """After a granted allocation. Positions that are not yet decided may be computed again.

    One earlier state may be held back, to become a checkpoint when the request leaves.
    """
    for group in state.config.kv_groups:
        if behind := group.blocks_behind(group.decided_by(state.requests[name].position)):
            yield WINDOW_SLIDES
            table = state.table(name, group)
            kept = sum(block is not None for block in table[:behind])
            if kept > int(group.updates_in_place):
                expected = (
                    f"{name} has given back its first {behind} blocks in group {group.number}"
                )
                yield Violation(WINDOW_SLIDES, "keeps a block", expected, f"blocks {list(table)}")
