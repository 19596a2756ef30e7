"""Which block holds which prefix: a tree of token runs, compared as bytes.

Nothing is hashed block by block, so two prefixes cannot collide, and the Python work of a call
grows with the runs on its path and not with its blocks.
"""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Hashable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.pool import Blocks
from cachelaw_impl.prefix.text import Text

Edge = tuple[int, bytes, Hashable]
"""Where a run leaves its parent, and the tokens and the mark of its first block."""


class Run:
    """Consecutive blocks of one text. A branch leaves at any offset, so a run is never split.

    An evicted block leaves a hole, 0, and its tokens stay for as long as anything lies beyond it.
    """

    __slots__ = ("blocks", "children", "copies", "edge", "id", "live", "lost", "parent", "tokens")

    def __init__(self, number: int, parent: int, edge: Edge) -> None:
        self.id = number
        self.parent = parent  # An id, so that the tree has no reference cycle.
        self.edge = edge
        self.tokens = bytearray()
        self.blocks = array("i")
        self.live = 0
        self.lost = 0  # Evictions since the holes at the end were last cut off.
        self.children: dict[Edge, int] = {}
        self.copies: dict[int, OrderedDict[int, None]] = {}  # By offset, the oldest first.


Cursor = tuple[Run, int]
"""The place after a prefix. It stays valid while the prefix's last block is held."""


class PrefixTree:
    def __init__(self, num_blocks: int, block_size: int) -> None:
        self._block_size = block_size
        self._block_bytes = 4 * block_size
        self._run_of = np.zeros(num_blocks + 1, np.int32)  # The root, 0, stands for none.
        self._offset_of = np.zeros(num_blocks + 1, np.int32)
        self._has_twin = np.zeros(num_blocks + 1, np.bool_)
        self.clear()

    def clear(self) -> None:
        self.root: Cursor = (Run(0, 0, (0, b"", None)), 0)
        self._runs = {0: self.root[0]}
        self._spare_ids: list[int] = []
        self._run_of[:] = 0
        self._has_twin[:] = False

    def is_cached(self, blocks: Blocks) -> NDArray[np.bool_]:
        return self._run_of[blocks].astype(np.bool_)

    def lookup(self, text: Text, limit: int) -> tuple["array[int]", Cursor]:
        """The unbroken row of cached blocks at the start of a text, at most `limit` of them."""
        hit, cursor = array("i"), self.root
        while len(hit) < limit:
            run, offset, count = self._follow(cursor, text, len(hit), limit)
            blocks = run.blocks[offset : offset + count]
            if count and run.live < len(run.blocks):
                holes = np.flatnonzero(np.frombuffer(blocks, np.int32) == 0)
                if len(holes):
                    del blocks[holes.item(0) :]
                    limit = 0
            if not blocks:
                break
            hit += blocks
            cursor = (run, offset + len(blocks))
        return hit, cursor

    def publish(
        self, cursor: Cursor, text: Text, table: "array[int]", start: int, end: int
    ) -> Cursor:
        """Enter the blocks `start` to `end` of a table, where `cursor` is the place of `start`."""
        while start < end:
            run, offset, count = self._follow(cursor, text, start, end)
            if count:
                self._overlay(run, offset, table[start : start + count])
            else:
                count = self._unmarked_until(text, start, end) - start
                if offset < len(run.blocks) or start in text.marks:
                    run, offset = self._branch(run, self._edge(offset, text, start)), 0
                size = self._block_size
                run.tokens += memoryview(text.tokens)[start * size : (start + count) * size]
                run.blocks += table[start : start + count]
                run.live += count
            blocks = np.frombuffer(table[start : start + count], np.int32)
            self._run_of[blocks] = run.id
            self._offset_of[blocks] = np.arange(offset, offset + count, dtype=np.int32)
            cursor, start = (run, offset + count), start + count
        return cursor

    def evict(self, blocks: Blocks) -> None:
        """Forget what the blocks hold. Those that are not cached are passed over."""
        for block in blocks[self._has_twin[blocks]].tolist():
            self._drop_twin(block)
        ids, offsets = self._run_of[blocks], self._offset_of[blocks]
        self._run_of[blocks] = 0
        changes = np.flatnonzero(ids[1:] != ids[:-1]) + 1
        for start, end in pairwise((0, *changes.tolist(), len(blocks))):
            if number := ids.item(start):
                run = self._runs[number]
                np.frombuffer(run.blocks, np.int32)[offsets[start:end]] = 0
                run.live -= end - start
                run.lost += end - start
                self._prune(run)

    def _follow(self, cursor: Cursor, text: Text, start: int, end: int) -> tuple[Run, int, int]:
        """The run and offset at which the text goes on, and for how many blocks. 0 if nowhere."""
        run, offset = cursor
        edge = self._edge(offset, text, start)
        if edge[2] is not None or not run.tokens.startswith(edge[1], offset * self._block_bytes):
            if edge not in run.children:
                return run, offset, 0
            run, offset = self._runs[run.children[edge]], 0
        most = min(self._unmarked_until(text, start, end) - start, len(run.blocks) - offset)
        # Try all of it, then halve. Only what is still in doubt is compared again.
        tokens, size = memoryview(text.tokens), self._block_size
        equal, tried = 1, most
        while equal < most:
            doubtful = tokens[(start + equal) * size : (start + tried) * size]
            if run.tokens.startswith(doubtful, (offset + equal) * self._block_bytes):
                equal = tried
            else:
                most = tried - 1
            tried = (equal + most + 1) // 2
        return run, offset, equal

    def _edge(self, offset: int, text: Text, block: int) -> Edge:
        size = self._block_size
        return (
            offset,
            text.tokens[block * size : (block + 1) * size].tobytes(),
            text.marks.get(block),
        )

    @staticmethod
    def _unmarked_until(text: Text, start: int, end: int) -> int:
        """A marked block begins a run of its own, so this one stops short of the next."""
        following = bisect_right(text.marked, start)
        return min(end, text.marked[following]) if following < len(text.marked) else end

    def _branch(self, parent: Run, edge: Edge) -> Run:
        number = self._spare_ids.pop() if self._spare_ids else len(self._runs)
        parent.children[edge] = number
        run = self._runs[number] = Run(number, parent.id, edge)
        return run

    def _overlay(self, run: Run, offset: int, blocks: "array[int]") -> None:
        """Blocks whose tokens are already in the run fill its holes, or wait as copies."""
        old = np.frombuffer(run.blocks, np.int32)[offset : offset + len(blocks)]
        new, holes = np.frombuffer(blocks, np.int32), old == 0
        twins = np.flatnonzero(old)
        self._has_twin[old[twins]] = self._has_twin[new[twins]] = True
        for index in twins.tolist():
            run.copies.setdefault(offset + index, OrderedDict())[blocks[index]] = None
        old[holes] = new[holes]
        run.live += len(blocks) - len(twins)

    def _drop_twin(self, block: int) -> None:
        """Forget one of several equal blocks. The oldest of the rest serves from now on."""
        if not self._has_twin[block]:
            return  # Its last twin went earlier in the same eviction.
        run, offset = self._runs[self._run_of.item(block)], self._offset_of.item(block)
        copies = run.copies[offset]
        if run.blocks[offset] == block:
            run.blocks[offset], _ = copies.popitem(last=False)
        else:
            del copies[block]
        if not copies:
            del run.copies[offset]
            self._has_twin[run.blocks[offset]] = False
        self._run_of[block], self._has_twin[block] = 0, False

    def _prune(self, run: Run) -> None:
        """Keep memory in step with the live blocks, at a cost that is spread over the evictions."""
        while run.id and not run.live and not run.children:
            parent = self._runs[run.parent]
            del parent.children[run.edge], self._runs[run.id]
            self._spare_ids.append(run.id)
            run = parent
        if run.live and 2 * run.lost > len(run.blocks):
            last_live = np.flatnonzero(np.frombuffer(run.blocks, np.int32)).item(-1)
            length = max([last_live + 1, *(edge[0] for edge in run.children)])
            del run.blocks[length:], run.tokens[length * self._block_bytes :]
            run.lost = 0
