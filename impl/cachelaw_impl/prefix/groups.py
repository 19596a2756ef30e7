"""KV groups: which blocks of its table each group still reads, and the hit that all can serve."""

from array import array
from collections.abc import Iterable, Sequence
from math import lcm
from typing import Literal, NamedTuple

import numpy as np

from cachelaw_impl.prefix.request import checked

MAX_GROUPS = 64


class Layers(NamedTuple):
    """The layers of one KV group."""

    kind: Literal["full", "sliding", "chunked-local", "state"] = "full"
    span: int = 0
    """The positions in a window, the query's own included, or in a chunk. Others have none."""
    scale: int = 1
    """A block covers this many times the cache's `block_size` positions, in the same bytes."""


class Group:
    """Layers that share a block table. Here a position reads `reach` before it, or if 0, all."""

    is_state = False

    def __init__(self, index: int, block_size: int, scale: int, reach: int) -> None:
        self.index, self.block_size, self.scale = index, block_size * scale, scale
        self.reach = reach

    def first_needed(self, position: int) -> int:
        """The first block that is read in order to compute this position or a later one."""
        return (position - self.reach) // self.block_size if position > self.reach > 0 else 0

    def slides_at(self, position: int) -> int:
        """`first_needed` is the same from this position up to that one."""
        return (self.first_needed(position) + 1) * self.block_size + self.reach

    def blocks_for(self, positions: int) -> int:
        return -(-positions // self.block_size)

    def longest_hit(self, row: "array[int]", limit: int) -> int:
        """The most blocks, up to `limit`, after which the group reads no hole (0) of a row."""
        if not self.reach or 0 not in row[self.first_needed(limit * self.block_size) : limit]:
            return limit
        holes = np.flatnonzero(np.frombuffer(row, np.int32)[:limit] == 0)
        after_a_whole_window = holes[1:][np.diff(holes) > -(-self.reach // self.block_size)]
        return int(after_a_whole_window[-1] if len(after_a_whole_window) else holes[0])


class ChunkedLocal(Group):
    """A position reads from the start of its chunk, which has `reach` positions."""

    def first_needed(self, position: int) -> int:
        return (position - position % self.reach) // self.block_size

    def slides_at(self, position: int) -> int:
        return position - position % self.reach + self.reach

    def longest_hit(self, row: "array[int]", limit: int) -> int:
        while 0 in (needed := row[self.first_needed(limit * self.block_size) : limit]):
            limit -= len(needed) - needed.index(0)
        return limit


class State(Group):
    """A block is the state after one position, and lies in that position's entry of the table.

    So only the entries in which a chunk ends get a block. One whose chunk ends with the entry is a
    checkpoint, and is cached like the block of a window that reaches one position back.
    """

    is_state = True


def make_groups(windows: Iterable[int | Layers | None], block_size: int) -> tuple[Group, ...]:
    groups = tuple(_group(index, each, block_size) for index, each in enumerate(windows))
    checked("the number of windows", len(groups), 1, MAX_GROUPS)
    return groups


def _group(index: int, layers: int | Layers | None, block_size: int) -> Group:
    if not isinstance(layers, Layers):
        layers = Layers() if layers is None else Layers("sliding", layers)
    shape = (index, block_size, checked("a scale", layers.scale, 1, 2**31 // block_size))
    match layers:
        case Layers("sliding", span):
            return Group(*shape, checked("a window", span, 2) - 1)
        case Layers("chunked-local", span):
            return ChunkedLocal(*shape, checked("a chunk of attention", span, 1))
        case Layers("full", 0):
            return Group(*shape, 0)
        case Layers("state", 0):
            return State(*shape, 1)
    raise ValueError(
        f"layers are 'full' or 'state', or with a span 'sliding' or 'chunked-local', not {layers}"
    )


def common_scale(groups: Iterable[Group]) -> int:
    """The blocks of all groups end together after this many of the cache's `block_size`."""
    return lcm(*(group.scale for group in groups))


def common_hit(groups: Sequence[Group], rows: Sequence["array[int]"], limit: int) -> int:
    """The most blocks of the cache's `block_size` from whose end every group can go on, given its
    row of cached blocks."""
    agreed, step = None, common_scale(groups)
    while agreed != limit:  # A shorter hit has another window, which may have holes again.
        agreed = limit
        for group, row in zip(groups, rows, strict=True):
            limit -= limit % step
            limit = group.longest_hit(row, limit // group.scale) * group.scale
    return limit
