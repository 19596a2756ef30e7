"""Which block holds which prefix: a tree of token runs, compared as bytes.

Nothing is hashed block by block, so two prefixes cannot collide, and the Python work of a call
grows with the runs on its path and not with its blocks.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.duplicates import Duplicates
from cachelaw_impl.prefix.indices import FEW, INT32, INT64, INTP, as_index
from cachelaw_impl.prefix.request import Request
from cachelaw_impl.prefix.runs import HOLE, OFFSET_BITS, OFFSET_MASK, PLACE, Runs

_BLOCK = Struct("i")
_pack_block, _pack_place = _BLOCK.pack, PLACE.pack

STRAIGHTEN_FROM_DEPTH = 4

Miss = tuple[int, int, bytes]
"""The run and offset at which a text leaves the tree, and the edge that its branch would have."""


class PrefixTree:
    """Each group's texts begin with a mark of their own. With a lookahead, a block is filed under
    the tokens that many positions on, and the first few join that mark."""

    def __init__(self, num_blocks: int, lookahead: int, windows: bool) -> None:
        self._lookahead, self._windows = lookahead, windows
        self._place = array("q", [0]) * (num_blocks + 1)  # Meaningful while a block is cached.
        self._place_view = np.frombuffer(self._place, np.int64)
        self.overlaid: array[int] | None = None
        """If set, it collects the blocks that get a younger duplicate."""
        self.clear()

    def clear(self) -> None:
        self._runs, self._duplicates = Runs(), Duplicates(len(self._place))
        self._spare_copies: dict[int, int] = {}  # How many each run has, if any.

    def lookup(
        self, request: Request, group: int, limit: int, holes: bool
    ) -> tuple["array[int]", Miss | None]:
        """The row of at most `limit` cached blocks that starts a text, unbroken or with holes,
        and where the text leaves the tree, if that is what ended the row."""
        hit, run, offset, found = array("i"), 0, 0, 0
        while found < limit:
            run, offset, count, edge = self._follow(run, offset, request, group, found, limit)
            if not count:
                return hit, (run, offset, edge)
            blocks = self._runs.blocks[run][4 * offset : 4 * (offset + count)]
            if self._windows and not holes and self._runs.may_have_holes[run]:
                gaps = np.flatnonzero(np.frombuffer(blocks, INT32) == 0)
                if len(gaps):
                    blocks, limit = blocks[: 4 * gaps.item(0)], 0
            hit.frombytes(blocks)
            offset, found = offset + count, found + count
        return hit, None

    def publish(
        self, request: Request, group: int, start: int, end: int, alone: bool = False
    ) -> None:
        """Enter the blocks `start` to `end` of a table. Unless they stand `alone`, the one before
        is in the tree, or 0."""
        table, run, offset = request.tables[group], 0, 0
        if start:
            before = 0 if alone else table[start - 1]
            place = self._place[before] + 1 if before else self._bridge(request, group, start)
            run, offset = place >> OFFSET_BITS, place & OFFSET_MASK
        while start < end:
            run, offset, count, edge = self._follow(run, offset, request, group, start, end)
            if count:
                self._overlay(run, offset, blocks := table[start : start + count])
                self._locate(blocks, run << OFFSET_BITS | offset)
                offset, start = offset + count, start + count
                continue
            stop = _unmarked_until(request, start, end) if request.marked else end
            run, offset = self.add((run, offset, edge), request, start, table[start:stop])
            start = stop

    def add(
        self, miss: Miss, request: Request, start: int, blocks: "array[int]", holes: bool = False
    ) -> tuple[int, int]:
        """Enter a text's blocks from `start` on, of which only the first may be marked, at the end
        of a run or as a branch of it. Returns the run and offset after them."""
        runs, size, (run, offset, edge) = self._runs, request.block_size, miss
        if 4 * offset < len(runs.blocks[run]) or start in request.marks:
            run, offset = runs.branch(run, offset, edge, 4 * size), 0
        first, count = start * size + self._lookahead, len(blocks)
        tokens = memoryview(request.tokens) if count > FEW else request.tokens
        runs.tokens[run] += tokens[first : first + count * size]
        runs.blocks[run] += blocks
        if holes:
            runs.may_have_holes[run] = True
            return run, offset + count
        self._locate(blocks, run << OFFSET_BITS | offset)
        if runs.depth[run] >= STRAIGHTEN_FROM_DEPTH:
            self._straighten(run)
            return divmod(self._place[blocks[-1]] + 1, 1 << OFFSET_BITS)
        return run, offset + count

    def publish_last(self, requests: Iterable[Request], group: int) -> None:
        """`publish` the block that each request has just filled, and count it as `published`.
        Mostly that lengthens a run."""
        runs, places = self._runs, self._place
        for request in requests:
            index, table = request.published, request.tables[group]
            request.published = index + 1
            place = places[before := table[index - 1]] + 1
            run, offset = place >> OFFSET_BITS, place & OFFSET_MASK
            if (
                before
                and index not in request.marks
                and len(blocks := runs.blocks[run]) == 4 * offset
                and runs.last_fork[run] < offset
            ):
                places[block := table[index]] = place
                blocks += _pack_block(block)
                runs.tokens[run] += request.tokens[-request.block_size :]
            else:
                self.publish(request, group, index, index + 1)

    def evict(self, blocks: "array[int]") -> None:
        """Forget what cached blocks hold. They come as descending stretches of runs."""
        places, first, end = self._place, 0, len(blocks)
        while first < end:
            top = places[blocks[first]]
            run, stop = top >> OFFSET_BITS, (top & OFFSET_MASK) + 1
            if self._windows or run in self._spare_copies:
                self._evict_scattered(blocks[first:])
                return
            # Here a block leaves only after all that follow it, so a stretch shows by its ends.
            count = stop if stop < end - first else end - first
            if places[blocks[first + count - 1]] != top - count + 1:
                count, too_many = 1, count
                while (tried := (count + too_many) // 2) > count:
                    if places[blocks[first + tried - 1]] == top - tried + 1:
                        count = tried
                    else:
                        too_many = tried
            self._runs.erase(run, stop - count, stop)
            first += count

    def evict_one(self, block: int) -> None:
        if block in self._duplicates.next:
            self.drop_duplicate(block)
            return
        place, runs = self._place[block], self._runs
        run, offset = place >> OFFSET_BITS, place & OFFSET_MASK
        if self._windows or not offset or runs.last_fork[run] > offset:
            runs.erase(run, offset, offset + 1)
        else:  # It is the last of its run, and not the only one.
            del runs.blocks[run][-4:], runs.tokens[run][-runs.width[run] :]

    def before(self, block: int) -> int:
        """The block that a cached one follows, or 0."""
        if not (place := self._place[block]) & OFFSET_MASK:
            (place,) = PLACE.unpack_from(self._runs.edge[place >> OFFSET_BITS])
        row, offset = self._runs.blocks[place >> OFFSET_BITS], place & OFFSET_MASK
        return int(_BLOCK.unpack_from(row, 4 * offset - 4)[0]) if offset else 0

    def unfollowed(self, block: int, most: int) -> int:
        """How many of a block and those before it in its run, up to `most`, could go one after
        another, each with nothing left to follow it."""
        run, offset = self._place[block] >> OFFSET_BITS, self._place[block] & OFFSET_MASK
        is_last = 4 * offset + 4 == len(self._runs.blocks[run])
        return self._runs.unforked(run, most) if is_last else 0

    def duplicated(self, index: NDArray[np.intp]) -> list[int]:
        """Where in a row of cached blocks there is one with a duplicate."""
        if not self._duplicates.next:
            return []
        positions: list[int] = self._duplicates.has_duplicate.take(index).nonzero()[0].tolist()
        return positions

    def drop_duplicate(self, block: int) -> int:
        """Forget a block that has duplicates, and return one. The oldest left serves the hits."""
        following, place = self._duplicates.remove(block), self._place[block]
        run, at = place >> OFFSET_BITS, 4 * (place & OFFSET_MASK)
        if _BLOCK.unpack_from(self._runs.blocks[run], at)[0] == block:
            _BLOCK.pack_into(self._runs.blocks[run], at, following)
        if remaining := self._spare_copies.pop(run) - 1:
            self._spare_copies[run] = remaining
        return following

    def _evict_scattered(self, blocks: "array[int]") -> None:
        if len(blocks) <= FEW:
            for block in blocks:
                self.evict_one(block)
            return
        index, kept = as_index(blocks), []
        for position in self.duplicated(index):
            if blocks[position] in self._duplicates.next:  # Its last twin may just have gone.
                self.drop_duplicate(blocks[position])
                kept.append(position)
        places = self._place_view.take(np.delete(index, kept) if kept else index)
        first, breaks = 0, (places[:-1] - places[1:] != 1).nonzero()[0].tolist()
        for last in (*breaks, len(places) - 1) if len(places) else ():
            offset = (place := places.item(last)) & OFFSET_MASK
            self._runs.erase(place >> OFFSET_BITS, offset, offset + last - first + 1)
            first = last + 1

    def _bridge(self, request: Request, group: int, end: int) -> int:
        """The place of a text's block `end`. Holes lead there, where nothing else does."""
        run = offset = start = 0
        while start < end:
            run, offset, count, edge = self._follow(run, offset, request, group, start, end)
            if count:
                offset += count
            else:
                count = _unmarked_until(request, start, end) - start
                holes = array("i", HOLE * count)
                run, offset = self.add((run, offset, edge), request, start, holes, True)
            start += count
        return run << OFFSET_BITS | offset

    def _follow(
        self, run: int, offset: int, request: Request, group: int, start: int, end: int
    ) -> tuple[int, int, int, bytes]:
        """The run and offset at which a text goes on from block `start`, and for how many blocks.

        If it does not, the count is 0, and the last value is the edge that a new run would have.
        """
        runs, size = self._runs, request.block_size
        at, width = start * size + self._lookahead, 4 * size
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
        # Try all of it, then where the last branch left, then halve. Only what is still in doubt
        # is compared again.
        known, tokens = runs.tokens[run], memoryview(request.tokens)
        equal, tried, fork = 1, most, runs.last_fork[run] - offset
        while equal < most:
            doubtful = tokens[at + equal * size : at + tried * size]
            if known.startswith(doubtful, (offset + equal) * width):
                equal = tried
            else:
                most = tried - 1
            guess = fork + (equal == fork)
            tried = guess if equal < guess <= most else (equal + most + 1) // 2
        return run, offset, equal, b""

    def _locate(self, blocks: "array[int]", first_place: int) -> None:
        if len(blocks) > FEW:
            end = first_place + len(blocks)
            self._place_view[np.array(blocks, INTP)] = np.arange(first_place, end, dtype=INT64)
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
                self._spare_copies[run] = self._spare_copies.get(run, 0) + 1
                if self.overlaid is not None:
                    self.overlaid.append(oldest)
            else:
                _BLOCK.pack_into(row, 4 * index, block)

    def _straighten(self, run: int) -> None:
        """Make a deep leaf part of its parent, and the parent's end the branch.

        A conversation that leaves the end of its last turn behind would otherwise gain a run a
        turn, and each lookup would walk them all.
        """
        runs = self._runs
        (place,) = PLACE.unpack_from(runs.edge[run])
        parent, offset = place >> OFFSET_BITS, place & OFFSET_MASK
        marked = len(runs.edge[run]) > PLACE.size + runs.width[run]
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
