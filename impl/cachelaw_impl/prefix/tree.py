"""Which block holds which prefix: a tree of token runs, compared as bytes.

Nothing is hashed block by block, so two prefixes cannot collide, and the Python work of a call
grows with the runs on its path and not with its blocks.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from struct import Struct

import numpy as np

from cachelaw_impl.prefix.duplicates import Duplicates
from cachelaw_impl.prefix.pool import FEW, as_index
from cachelaw_impl.prefix.request import Request
from cachelaw_impl.prefix.runs import HOLE, OFFSET_BITS, OFFSET_MASK, PLACE, Runs

_BLOCK = Struct("i")
_pack_block, _pack_place = _BLOCK.pack, PLACE.pack

STRAIGHTEN_FROM_DEPTH = 4


class PrefixTree:
    """Each group's texts begin with a mark of their own. With a lookahead, a block is filed under
    the tokens that many positions on, and the first few join that mark."""

    def __init__(self, num_blocks: int, block_size: int, lookahead: int = 0) -> None:
        self._block_size, self._lookahead = block_size, lookahead
        self._block_bytes = 4 * block_size
        self._runs = Runs(self._block_bytes)
        self._duplicates = Duplicates(num_blocks)
        self._place = array("q", [0]) * (num_blocks + 1)  # Meaningful while a block is cached.
        self._place_view = np.frombuffer(self._place, np.int64)

    def lookup(self, request: Request, group: int, limit: int, holes: bool) -> "array[int]":
        """The row of at most `limit` cached blocks that starts a text, unbroken or with holes."""
        runs, hit, run, offset = self._runs, array("i"), 0, 0
        while len(hit) < limit:
            run, offset, count, _ = self._follow(run, offset, request, group, len(hit), limit)
            if not count:
                break
            blocks = runs.blocks[run][4 * offset : 4 * (offset + count)]
            if runs.may_have_holes[run] and not holes:
                gaps = np.flatnonzero(np.frombuffer(blocks, np.int32) == 0)
                if len(gaps):
                    blocks, limit = blocks[: 4 * gaps.item(0)], 0
            hit.frombytes(blocks)
            offset += count
        return hit

    def publish(self, request: Request, group: int, start: int, end: int) -> None:
        """Enter the blocks `start` to `end` of a table. The one before is in the tree, or 0."""
        runs, table, place = self._runs, request.tables[group], 0
        if start:
            before = table[start - 1]
            place = self._place[before] + 1 if before else self._bridge(request, group, start)
        run, offset = place >> OFFSET_BITS, place & OFFSET_MASK
        while start < end:
            run, offset, count, edge = self._follow(run, offset, request, group, start, end)
            if count:
                blocks = table[start : start + count]
                self._overlay(run, offset, blocks)
            else:
                count = _unmarked_until(request, start, end) - start
                blocks = table[start : start + count]
                run, offset = self._attach(run, offset, edge, request, start, blocks)
            self._locate(blocks, run << OFFSET_BITS | offset)
            offset, start = offset + count, start + count
        if runs.depth[run] >= STRAIGHTEN_FROM_DEPTH:
            self._straighten(run)

    def publish_last(self, requests: Iterable[Request], group: int) -> None:
        """`publish` the block that each request has just filled. Mostly that lengthens a run."""
        runs, places, size = self._runs, self._place, self._block_size
        for request in requests:
            index, table = request.published, request.tables[group]
            place = places[table[index - 1]] + 1
            run, offset = place >> OFFSET_BITS, place & OFFSET_MASK
            if (
                index not in request.marks
                and table[index - 1]
                and len(blocks := runs.blocks[run]) == 4 * offset
                and runs.last_fork[run] < offset
            ):
                places[block := table[index]] = place
                blocks += _pack_block(block)
                runs.tokens[run] += request.tokens[-size:]
            else:
                self.publish(request, group, index, index + 1)

    def evict(self, blocks: "array[int]") -> None:
        """Forget what cached blocks hold. A release lines them up as descending stretches."""
        if len(blocks) > FEW:
            index = as_index(blocks)
            if (
                self._duplicates.next
                and (doubled := self._duplicates.has_duplicate.take(index)).any()
            ):
                for position in np.flatnonzero(doubled).tolist():
                    doubled[position] = self._drop_duplicate(blocks[position])
                if not len(index := index[~doubled]):
                    return
            places = self._place_view.take(index)
            breaks = (places[:-1] - places[1:] != 1).nonzero()[0].tolist()
            first = 0
            for last in (*breaks, len(places) - 1):
                self._erase(places.item(last), last - first + 1)
                first = last + 1
            return
        lowest = count = 0
        for block in blocks:
            if block in self._duplicates.next and self._drop_duplicate(block):
                continue
            place = self._place[block]
            if count and place != lowest - 1:
                self._erase(lowest, count)
                count = 0
            lowest, count = place, count + 1
        if count:
            self._erase(lowest, count)

    def evict_one(self, block: int) -> None:
        if not (block in self._duplicates.next and self._drop_duplicate(block)):
            self._erase(self._place[block], 1)

    def _bridge(self, request: Request, group: int, end: int) -> int:
        """The place of a text's block `end`. Holes lead there, where nothing else does."""
        run = offset = start = 0
        while start < end:
            run, offset, count, edge = self._follow(run, offset, request, group, start, end)
            if not count:
                count = _unmarked_until(request, start, end) - start
                holes = array("i", HOLE * count)
                run, offset = self._attach(run, offset, edge, request, start, holes)
                self._runs.may_have_holes[run] = True
            offset, start = offset + count, start + count
        return run << OFFSET_BITS | offset

    def _attach(
        self, run: int, offset: int, edge: bytes, request: Request, start: int, blocks: "array[int]"
    ) -> tuple[int, int]:
        """Add a text's blocks from `start` on, to a run or as a branch of it. Says where."""
        runs, size = self._runs, self._block_size
        if 4 * offset < len(runs.blocks[run]) or start in request.marks:
            run, offset = runs.branch(run, offset, edge), 0
        first = start * size + self._lookahead
        runs.tokens[run] += memoryview(request.tokens)[first : first + len(blocks) * size]
        runs.blocks[run] += blocks
        return run, offset

    def _erase(self, place: int, count: int) -> None:
        offset = place & OFFSET_MASK
        self._runs.erase(place >> OFFSET_BITS, offset, offset + count)

    def _follow(
        self, run: int, offset: int, request: Request, group: int, start: int, end: int
    ) -> tuple[int, int, int, bytes]:
        """The run and offset at which a text goes on from block `start`, and for how many blocks.

        If it does not, the count is 0, and the last value is the edge that a new run would have.
        """
        runs, size, width = self._runs, self._block_size, self._block_bytes
        at = start * size + self._lookahead
        first, mark = request.tokens[at : at + size].tobytes(), request.marks.get(start, b"")
        if not start and (at or group):
            mark += bytes((group,)) + request.tokens[:at].tobytes()
        if mark or not runs.tokens[run].startswith(first, offset * width):
            edge = _pack_place(run << OFFSET_BITS | offset) + first + mark
            if (child := runs.child_at.get(edge)) is None:
                return run, offset, 0, edge
            run, offset = child, 0
        most = min(
            _unmarked_until(request, start, end) - start, len(runs.blocks[run]) // 4 - offset
        )
        # Try all of it, then halve. Only what is still in doubt is compared again.
        known, tokens = runs.tokens[run], memoryview(request.tokens)
        equal, tried = 1, most
        while equal < most:
            doubtful = tokens[at + equal * size : at + tried * size]
            if known.startswith(doubtful, (offset + equal) * width):
                equal = tried
            else:
                most = tried - 1
            tried = (equal + most + 1) // 2
        return run, offset, equal, b""

    def _locate(self, blocks: "array[int]", first_place: int) -> None:
        if len(blocks) > FEW:
            self._place_view[as_index(blocks)] = np.arange(first_place, first_place + len(blocks))
        else:
            for place, block in enumerate(blocks, first_place):
                self._place[block] = place

    def _overlay(self, run: int, offset: int, blocks: "array[int]") -> None:
        """Blocks whose tokens are already in the run fill its holes, or wait as duplicates."""
        row = self._runs.blocks[run]
        old = array("i", row[4 * offset : 4 * (offset + len(blocks))])
        for index, (oldest, block) in enumerate(zip(old, blocks, strict=True), offset):
            if oldest:
                self._duplicates.add(oldest, block)
            else:
                _BLOCK.pack_into(row, 4 * index, block)

    def _drop_duplicate(self, block: int) -> bool:
        """Let the oldest of a block's duplicates serve in its stead. False if it has none left."""
        if block not in self._duplicates.next:
            return False
        following, place = self._duplicates.remove(block), self._place[block]
        row, at = self._runs.blocks[place >> OFFSET_BITS], 4 * (place & OFFSET_MASK)
        if _BLOCK.unpack_from(row, at)[0] == block:
            _BLOCK.pack_into(row, at, following)
        return True

    def _straighten(self, run: int) -> None:
        """Make a deep leaf part of its parent, and the parent's end the branch.

        A conversation that leaves the end of its last turn behind would otherwise gain a run a
        turn, and each lookup would walk them all.
        """
        runs = self._runs
        (place,) = PLACE.unpack_from(runs.edge[run])
        parent, offset = place >> OFFSET_BITS, place & OFFSET_MASK
        marked = len(runs.edge[run]) > PLACE.size + self._block_bytes
        if marked or runs.last_fork[run] or runs.last_fork[parent] > offset:
            return
        leaf, tail = array("i", runs.blocks[run]), array("i", runs.blocks[parent][4 * offset :])
        moved = as_index(leaf + tail)
        if moved.all() and not (
            self._duplicates.next and self._duplicates.has_duplicate.take(moved).any()
        ):
            runs.swap_with_tail(run, parent, offset)
            self._locate(leaf, place)
            self._locate(tail, run << OFFSET_BITS)


def _unmarked_until(request: Request, start: int, end: int) -> int:
    """A marked block begins a run of its own, so this one stops short of the next."""
    if request.marked and (following := bisect_right(request.marked, start)) < len(request.marked):
        return min(end, request.marked[following])
    return end
