"""KV groups: which blocks of its table each group still reads, and the hit that all can serve."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from cachelaw_impl.prefix.request import checked

MAX_GROUPS = 64


class Group:
    """Layers that share a block table. Their attention spans `window` positions, or all."""

    __slots__ = ("block_size", "index", "reach")

    def __init__(self, index: int, window: int | None, block_size: int) -> None:
        self.index, self.block_size = index, block_size
        # How far a query reads behind itself. 0 stands for no limit.
        self.reach = 0 if window is None else checked("a window", window, 2) - 1

    def first_needed(self, position: int) -> int:
        """The first block that is read in order to compute this position or a later one."""
        return (position - self.reach) // self.block_size if position > self.reach > 0 else 0

    def longest_hit(self, row: "array[int]", limit: int) -> int:
        """The most blocks, up to `limit`, after which the group reads no hole (0) of a row."""
        if not self.reach or 0 not in row[self.first_needed(limit * self.block_size) : limit]:
            return limit
        holes = np.flatnonzero(np.frombuffer(row, np.int32)[:limit] == 0)
        after_a_whole_window = holes[1:][np.diff(holes) > -(-self.reach // self.block_size)]
        return int(after_a_whole_window[-1] if len(after_a_whole_window) else holes[0])


def make_groups(windows: Iterable[int | None], block_size: int) -> tuple[Group, ...]:
    groups = tuple(Group(index, window, block_size) for index, window in enumerate(windows))
    checked("the number of windows", len(groups), 1, MAX_GROUPS)
    return groups


def common_hit(groups: Sequence[Group], rows: Sequence["array[int]"], limit: int) -> int:
    """The most blocks from whose end every group can go on, given its row of cached blocks."""
    agreed = None
    while agreed != limit:  # A shorter hit has another window, which may have holes again.
        agreed = limit
        for group, row in zip(groups, rows, strict=True):
            limit = group.longest_hit(row, limit)
    return limit
