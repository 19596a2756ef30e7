"""The shape of the prefix tree: runs of blocks, and where they branch off each other."""

from array import array
from struct import Struct

OFFSET_BITS = 32
OFFSET_MASK = (1 << OFFSET_BITS) - 1
HOLE = bytes(4)
PLACE = Struct("q")
"""A place is a run and an offset in it, as one integer: run << OFFSET_BITS | offset."""


class Runs:
    """A run is consecutive blocks of one text. A branch leaves at any offset, so none is split.

    A run is a number, and each attribute a column. That leaves nothing for the cycle collector to
    track or walk, however many there are. Run 0 is the root, which has no blocks.

    An evicted block leaves a hole, 0, and its tokens stay for as long as anything lies beyond it.
    """

    def __init__(self) -> None:
        self.width = array("q", [0])  # The bytes of one block's tokens.
        self.tokens = [bytearray()]
        self.blocks = [bytearray()]  # Four bytes each.
        self.edge = [b""]  # The place where it leaves its parent, its first block and its mark.
        self.depth = array("i", [0])
        self.last_fork = array("i", [0])  # No child leaves beyond this offset.
        self.may_have_holes = bytearray(1)
        self.child_at: dict[bytes, int] = {}  # By edge.
        self._num_children = array("i", [0])
        self._forks: dict[int, int] = {}  # How many children leave at a place.
        self._spare: list[int] = []

    def branch(self, parent: int, offset: int, edge: bytes, width: int) -> int:
        """A new, empty run."""
        if self._spare:
            run = self._spare.pop()
            self.edge[run], self.depth[run], self.width[run] = edge, self.depth[parent] + 1, width
        else:
            run = len(self.edge)
            self.width.append(width)
            self.tokens.append(bytearray())
            self.blocks.append(bytearray())
            self.edge.append(edge)
            self.depth.append(self.depth[parent] + 1)
            self.last_fork.append(0)
            self.may_have_holes.append(0)
            self._num_children.append(0)
        self.child_at[edge] = run
        if parent:
            place = parent << OFFSET_BITS | offset
            self._forks[place] = self._forks.get(place, 0) + 1
            self._num_children[parent] += 1
            if offset > self.last_fork[parent]:
                self.last_fork[parent] = offset
        return run

    def erase(self, run: int, start: int, end: int) -> None:
        """Take the blocks from `start` to `end` out of a run."""
        blocks = self.blocks[run]
        if 4 * end == len(blocks) and self.last_fork[run] <= start:
            del blocks[4 * start :], self.tokens[run][start * self.width[run] :]
            if not start:
                run = self._remove(run)
            if not self.may_have_holes[run]:
                return
        else:
            blocks[4 * start : 4 * end] = HOLE * (end - start)
            self.may_have_holes[run] = True
        self.prune(run)

    def unforked(self, run: int, most: int) -> int:
        """How many of a run's last blocks, up to `most`, no branch depends on."""
        length, fork = len(self.blocks[run]) // 4, self.last_fork[run]
        least = max(0, length - most)
        while fork > least and (run << OFFSET_BITS | fork) not in self._forks:
            fork -= 1
        self.last_fork[run] = fork
        return length - max(fork, least)

    def prune(self, run: int) -> None:
        """Cut off the holes that end a run, so that memory follows the live blocks."""
        while run:
            blocks = self.blocks[run]
            if blocks.endswith(HOLE):
                length, fork = (len(blocks.rstrip(b"\0")) + 3) // 4, self.last_fork[run]
                while fork > length and (run << OFFSET_BITS | fork) not in self._forks:
                    fork -= 1
                self.last_fork[run], length = fork, max(length, fork)
                del blocks[4 * length :], self.tokens[run][length * self.width[run] :]
            if blocks:
                return
            run = self._remove(run)

    def _remove(self, run: int) -> int:
        """Drop an empty run, and return its parent."""
        (place,) = PLACE.unpack_from(edge := self.edge[run])
        del self.child_at[edge]
        self.edge[run], self.may_have_holes[run] = b"", False
        self._spare.append(run)
        parent: int = place >> OFFSET_BITS
        if parent:
            if remaining := self._forks.pop(place) - 1:
                self._forks[place] = remaining
            self._num_children[parent] -= 1
            if not self._num_children[parent]:
                self.last_fork[parent] = 0
        return parent

    def swap_with_tail(self, run: int, parent: int, offset: int) -> None:
        """A childless run changes places with its parent's childless end."""
        for column, width in ((self.tokens, self.width[run]), (self.blocks, 4)):
            tail = column[parent][offset * width :]
            column[parent][offset * width :] = column[run]
            column[run] = tail
        if self.blocks[run]:
            del self.child_at[self.edge[run]]
            self.edge[run] = self.edge[run][: PLACE.size] + self.tokens[run][: self.width[run]]
            self.child_at[self.edge[run]] = run
        else:
            self._remove(run)
