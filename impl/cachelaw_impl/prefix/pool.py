"""Reference counts and the line of free blocks, in integer arrays."""

import numpy as np
from numpy.typing import NDArray

Blocks = NDArray[np.int32]


class BlockPool:
    """Blocks 1 to `num_blocks`. Every call costs O(1) a block, amortised, and none loops over them.

    The free line is a stack of blocks with nothing worth keeping, followed by a queue of cached
    ones. A hit takes a block out of the middle of the queue by leaving a zero in its place.
    """

    def __init__(self, num_blocks: int) -> None:
        self.num_free = num_blocks
        self._holders = np.zeros(num_blocks + 1, np.int32)
        self._stack = np.arange(num_blocks, 0, -1, dtype=np.int32)
        self._height = num_blocks
        # The slack is what one pass of closing the gaps is spread over.
        self._queue = np.zeros(num_blocks + num_blocks // 4 + 1, np.int32)
        self._place = np.zeros(num_blocks + 1, np.int32)
        self._head = self._tail = 0

    def idle(self, blocks: Blocks) -> Blocks:
        """Those of the blocks that nobody holds."""
        return blocks.compress(self._holders[blocks] == 0)

    def hold(self, blocks: Blocks, idle: Blocks) -> None:
        """Add a holder to cached blocks, of which `idle` had none."""
        self._holders[blocks] += 1
        self._queue[self._place[idle]] = 0
        self.num_free -= len(idle)

    def take(self, count: int) -> tuple[Blocks, Blocks]:
        """The blocks at the front of the line, now held, and those of them that may be cached."""
        taken = np.empty(count, np.int32)
        done = fresh = min(count, self._height)
        taken[:fresh] = self._stack[self._height - fresh : self._height][::-1]
        self._height -= fresh
        reach = count - done
        while done < count:
            window = self._queue[self._head : min(self._head + reach, self._tail)]
            found = window[window != 0][: count - done]
            taken[done : done + len(found)] = found
            done += len(found)
            self._head = self._place.item(found[-1]) + 1 if done == count else self._head + reach
            reach = 2 * reach + 16
        self._holders[taken] = 1
        self.num_free -= count
        return taken, taken[fresh:]

    def drop(self, blocks: Blocks) -> Blocks:
        """Remove a holder from each block. Those left with none must be given back."""
        holders = self._holders[blocks] - 1
        self._holders[blocks] = holders
        return blocks.compress(holders == 0)

    def give_back(self, *, first: Blocks, last: Blocks) -> None:
        """Put blocks at the front and the back of the line, each in the order given."""
        self._stack[self._height : self._height + len(first)] = first[::-1]
        self._height += len(first)
        if self._tail + len(last) > len(self._queue):
            waiting = self._queue[self._head : self._tail]
            self._head = self._tail = 0
            self._enqueue(waiting[waiting != 0])
        self._enqueue(last)
        self.num_free += len(first) + len(last)

    def _enqueue(self, blocks: Blocks) -> None:
        start, self._tail = self._tail, self._tail + len(blocks)
        self._queue[start : self._tail] = blocks
        self._place[blocks] = np.arange(start, self._tail, dtype=np.int32)
