"""A request in several KV groups: one text, and a block table for each group."""

from array import array

import numpy as np

from cachelaw_impl.prefix.request import Marks, Request
from cachelaw_impl.prefix.tree import PrefixTree


class Lane(Request):
    """A request as one group sees it. Its table begins with `released` zeros."""

    __slots__ = ("group", "reach", "released")

    released: int

    def __init__(self, text: Request, group: int, window: int | None) -> None:
        self.tokens, self.marks, self.marked = text.tokens, text.marks, text.marked
        self.group = group
        self.reach = None if window is None else window - 1  # How far back a query reads.

    def blocks_behind(self, position: int, block_size: int) -> int:
        """How many leading blocks are never read again from this position on."""
        return 0 if self.reach is None else max(0, position - self.reach) // block_size


class HybridRequest(Request):
    """Its own table is unused, and `published` counts for all of its lanes."""

    __slots__ = ("lanes", "loading", "quiet")

    loading: bool
    quiet: int  # While it has fewer tokens, one more takes, fills and releases no block.

    def __init__(self, tokens: "array[int]", marks: Marks, windows: tuple[int | None, ...]) -> None:
        super().__init__(tokens, marks)
        self.lanes = [Lane(self, group, window) for group, window in enumerate(windows)]


def common_hit(
    tree: PrefixTree, lanes: list[Lane], limit: int, block_size: int
) -> tuple[int, list["array[int]"]]:
    """The most blocks from whose end every lane can go on, and each lane's row of cached ones."""
    rows = []
    for lane in lanes:
        rows.append(tree.lookup(lane, limit, holes=lane.reach is not None))
        limit = len(rows[-1])
    agreed = None
    while agreed != limit:  # A shorter hit has another window, which may have holes again.
        agreed = limit
        for lane, row in zip(lanes, rows, strict=True):
            if lane.reach and 0 in row[lane.blocks_behind(limit * block_size, block_size) : limit]:
                limit = _last_whole_window(row, limit, -(-lane.reach // block_size))
    return limit, rows


def _last_whole_window(row: "array[int]", limit: int, width: int) -> int:
    """The last hole that follows `width` real blocks, or else the first hole."""
    holes = np.flatnonzero(np.frombuffer(row, np.int32)[:limit] == 0)
    ends = holes[1:][np.diff(holes) > width]
    return int(ends[-1] if len(ends) else holes[0])
