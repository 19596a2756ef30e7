"""Which blocks are free, how many hold the others, and which is taken next, in integer arrays."""

from abc import ABC, abstractmethod
from array import array

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.groups import Group
from cachelaw_impl.prefix.indices import FEW, INT32, INTP, as_index
from cachelaw_impl.prefix.request import Request
from cachelaw_impl.prefix.tree import PrefixTree

MAX_POSITION = 2**31 - 1


class BlockPool(ABC):
    """Blocks 1 to `num_blocks`. Those that cache nothing are taken first, and then the cached
    ones, in an order that is a subclass's to say."""

    def __init__(self, num_blocks: int, tree: PrefixTree) -> None:
        self.num_free = self._unused = num_blocks
        self._tree = tree
        # A positive state counts a block's holders beyond the first.
        self._state = array("i", [0]) * (num_blocks + 1)
        self._state_view = np.frombuffer(self._state, INT32)

    @abstractmethod
    def hold(self, blocks: "array[int]", spare: int) -> bool:
        """Add a holder to cached blocks, unless that would leave fewer than `spare` free."""

    @abstractmethod
    def take(self, count: int) -> "array[int]":
        """The next free blocks, now held and out of the tree."""

    def take_one(self) -> int:
        return self.take(1)[0]

    @abstractmethod
    def free(self, request: Request, group: Group, first: int, full: int, end: int) -> None:
        """Drop a holder from the blocks `first` to `end` of a table, cached up to `full`."""

    @abstractmethod
    def forget_contents(self) -> None:
        """No block is cached any more. None may be held."""

    @property
    @abstractmethod
    def num_empty(self) -> int:
        """How many blocks can be taken before one is evicted."""

    @abstractmethod
    def free_blocks(self) -> NDArray[np.intp]: ...

    def _unused_blocks(self) -> NDArray[np.intp]:
        return np.arange(len(self._state) - self._unused, len(self._state))

    def _take_unused(self, most: int) -> bytes:
        first, count = len(self._state) - self._unused, min(most, self._unused)
        self._unused -= count
        return np.arange(first, first + count, dtype=INT32).tobytes()


class LruPool(BlockPool):
    """Free blocks come from three places in turn: a stack of blocks with nothing worth keeping,
    the blocks never used, and a queue of cached ones. A hit takes a block out of the queue by
    leaving a zero in its place. Every call costs O(1) a block, amortised.

    The state of a block in the queue is ~its position. Positions only grow, so one that the head
    has passed need not be wiped: it counts as 0, and eviction writes nothing for each block.
    """

    def __init__(self, num_blocks: int, tree: PrefixTree) -> None:
        super().__init__(num_blocks, tree)
        self._stack = array("i")
        # The slack is what one pass of making room is spread over.
        self._queue = array("i", [0]) * (num_blocks + num_blocks // 4 + 1)
        self._queue_view = np.frombuffer(self._queue, INT32)
        self._head = self._tail = 0  # In the array, whose first entry has the position `_base`.
        self._base = 0

    def hold(self, blocks: "array[int]", spare: int) -> bool:
        room, base = self.num_free - spare, self._base
        passed = -base - self._head  # Only the states of blocks in the queue are below this.
        if len(blocks) > 3 * FEW:
            index = as_index(blocks)
            states = self._state_view.take(index)
            queued = states < passed
            positions = states[queued]
            if len(positions) > room:
                return False
            self._queue_view[np.subtract(~base, positions, dtype=np.intp)] = 0
            np.maximum(states, 0, out=states)
            states += ~queued
            self._state_view[index] = states
            self.num_free -= len(positions)
            return True
        state = self._state
        if len(blocks) > room and sum(state[block] < passed for block in blocks) > room:
            return False
        for block in blocks:
            if (value := state[block]) >= 0:
                state[block] = value + 1
            elif value >= passed:
                state[block] = 1
            else:
                self._queue[~value - base] = state[block] = 0
                self.num_free -= 1
        return True

    def free(self, request: Request, group: Group, first: int, full: int, end: int) -> None:
        self.release(request.tables[group.index][first:end], full - first)

    def release(self, table: "array[int]", cached: int) -> None:
        """Drop a holder from each block of a table, of which the first `cached` are cached.

        Those left with none are freed deepest first: into the queue if cached, else on the stack.
        """
        if cached < len(table):
            self._stack += table[cached:]
            self.num_free += len(table) - cached
        if self._tail + cached > len(self._queue):
            self._make_room(cached)
        state, tail = self._state, self._tail
        if cached > FEW:
            # Mostly just the first few are shared, and then the others need no sorting out.
            few = 0
            for block in table[: min(cached - 1, 3 * FEW)] if state[table[0]] > 0 else ():
                if (holders := state[block]) <= 0:
                    break
                state[block] = holders - 1
                few += 1
            index = np.frombuffer(table, INT32, cached - few, 4 * few)[::-1].astype(INTP)
            states = self._state_view.take(index)
            if states.item(states.argmax()) > 0:
                self._state_view[index] = states - 1  # Those freed are set again below.
                index = index[states <= 0]
            self._enqueue(index)
        elif cached:
            queue, code, end = self._queue, ~(self._base + tail), tail
            for block in table[cached - 1 :: -1]:
                if state[block] > 0:
                    state[block] -= 1
                else:
                    queue[end], state[block] = block, code
                    end += 1
                    code -= 1
            self._tail = end
        self.num_free += self._tail - tail

    def take(self, count: int) -> "array[int]":
        if self._stack or self._unused:
            if taken := self._stack[: -count - 1 : -1]:
                del self._stack[-len(taken) :]
            if self._unused and len(taken) < count:
                taken.frombytes(self._take_unused(count - len(taken)))
            self.num_free -= len(taken)
            return taken + self.take(count - len(taken)) if len(taken) < count else taken
        self.num_free -= count
        head = self._head
        blocks = self._queue[head : head + count]
        if 0 in blocks if count <= FEW else not blocks[np.frombuffer(blocks, INT32).argmin()]:
            blocks = self._dequeue_past_gaps(count)
        else:
            self._head = head + count
        self._tree.evict(blocks)
        return blocks

    def take_one(self) -> int:
        self.num_free -= 1
        if self._stack:
            return self._stack.pop()
        if self._unused:
            self._unused -= 1
            return len(self._state) - 1 - self._unused
        if block := self._queue[self._head]:
            self._head += 1
        else:
            block = self._dequeue_past_gaps(1)[0]
        self._tree.evict_one(block)
        return block

    @property
    def num_empty(self) -> int:
        return len(self._stack) + self._unused

    def free_blocks(self) -> NDArray[np.intp]:
        """In the order in which they would be taken."""
        waiting = self._queue_view[self._head : self._tail]
        parts = (as_index(self._stack[::-1]), self._unused_blocks(), waiting[waiting != 0])
        return np.concatenate(parts)

    def forget_contents(self) -> None:
        """The free blocks keep their order."""
        self._stack = array("i", self.free_blocks()[::-1].astype(INT32).tobytes())
        self._head, self._unused = self._tail, 0

    def _dequeue_past_gaps(self, count: int) -> "array[int]":
        reach = count
        while True:  # Doubling keeps the search within twice the gaps that it passes for good.
            reach = 2 * reach + 64
            window = self._queue_view[self._head : self._head + reach]
            if len(blocks := window[window != 0]) >= count:
                break
        self._head = ~self._state[blocks.item(count - 1)] - self._base + 1
        return array("i", blocks[:count].tobytes())

    def _make_room(self, count: int) -> None:
        """Move the queue to the front of its array. If that gains too little, close its gaps."""
        waiting, size = self._queue_view[self._head : self._tail], len(self._queue)
        base, self._head = self._base + self._head, 0
        if len(waiting) + count + size // 8 <= size <= MAX_POSITION - base:
            self._queue_view[: len(waiting)] = waiting
            self._base, self._tail = base, len(waiting)
        else:
            self._base = self._tail = 0
            np.maximum(self._state_view, 0, out=self._state_view)
            self._enqueue(waiting[waiting != 0].astype(np.intp))

    def _enqueue(self, index: NDArray[np.intp]) -> None:
        start, code = self._tail, ~(self._base + self._tail)
        self._tail = start + len(index)
        self._queue_view[start : self._tail] = index
        self._state_view[index] = np.arange(code, code - len(index), -1, dtype=INT32)
