"""Reference counts and the queue of free blocks, in integer arrays."""

from array import array

import numpy as np
from numpy.typing import NDArray

FEW = 16
"""Up to this many blocks, a Python loop is faster than starting numpy."""


def as_index(blocks: "array[int]") -> NDArray[np.intp]:
    return np.frombuffer(blocks, np.int32).astype(np.intp)


class BlockPool:
    """Blocks 1 to `num_blocks`. Every call costs O(1) a block, amortised.

    Free blocks are taken from three places in turn: a stack of blocks with nothing worth keeping,
    the blocks never used, and a queue of cached ones. A hit takes a block out of the middle of the
    queue by leaving a zero in its place.
    """

    __slots__ = (
        "_fresh",
        "_head",
        "_queue",
        "_queue_view",
        "_stack",
        "_state",
        "_state_view",
        "_tail",
        "num_free",
    )

    def __init__(self, num_blocks: int) -> None:
        self.num_free = num_blocks
        self._stack = array("i")
        self._fresh = 1
        # The slack is what one pass of closing the gaps is spread over.
        self._queue = array("i", [0]) * (num_blocks + num_blocks // 4 + 1)
        self._head = self._tail = 0
        # For a block in the queue, ~its place there. For any other, its holders beyond the first.
        self._state = array("i", [0]) * (num_blocks + 1)
        self._queue_view = np.frombuffer(self._queue, np.int32)
        self._state_view = np.frombuffer(self._state, np.int32)

    def hold(self, blocks: "array[int]", spare: int) -> bool:
        """Add a holder to cached blocks, unless that would leave fewer than `spare` free."""
        if len(blocks) > FEW:
            index = as_index(blocks)
            states = self._state_view.take(index)
            places = ~states[states < 0]
            if len(places) + spare > self.num_free:
                return False
            self._queue_view[places.astype(np.intp)] = 0
            states += 1
            self._state_view[index] = np.maximum(states, 0)
            self.num_free -= len(places)
            return True
        state = self._state
        room = self.num_free - spare
        if len(blocks) > room and sum(state[block] < 0 for block in blocks) > room:
            return False
        for block in blocks:
            if (value := state[block]) < 0:
                self._queue[~value] = state[block] = 0
                self.num_free -= 1
            else:
                state[block] = value + 1
        return True

    def take(self, count: int) -> tuple["array[int]", int]:
        """The next free blocks, now held, and how many of the last are cached."""
        self.num_free -= count
        taken = self._stack[: -count - 1 : -1]
        if taken:
            del self._stack[-len(taken) :]
        if fresh := min(count - len(taken), len(self._state) - self._fresh):
            first, self._fresh = self._fresh, self._fresh + fresh
            if fresh > FEW:
                taken.frombytes(np.arange(first, self._fresh, dtype=np.int32).tobytes())
            else:
                taken.extend(range(first, self._fresh))
        cached = count - len(taken)
        if cached > FEW or 0 in (front := self._queue[self._head : self._head + cached]):
            taken.frombytes(self._dequeue(cached).tobytes())
        else:
            taken += front
            self._head += cached
            for block in front:
                self._state[block] = 0
        return taken, cached

    def take_one(self) -> int:
        """The next free block, negated if it is cached."""
        self.num_free -= 1
        if self._stack:
            return self._stack.pop()
        if (block := self._fresh) < len(self._state):
            self._fresh = block + 1
            return block
        if not (block := self._queue[self._head]):
            return -int(self._dequeue(1)[0])
        self._head += 1
        self._state[block] = 0
        return -block

    def release(self, table: "array[int]", cached: int) -> None:
        """Drop a holder from each block of a table, of which the first `cached` are cached.

        Blocks left with none are freed deepest first: into the queue if cached, else on the stack.
        """
        self._stack += table[cached:]
        self.num_free += len(table) - cached
        if cached > FEW:
            index = np.frombuffer(table, np.int32)[cached - 1 :: -1].astype(np.intp)
            states = self._state_view.take(index)
            if np.count_nonzero(states):
                self._state_view[index] = np.maximum(states - 1, 0)
                index = index[states == 0]
            self._make_room(len(index))
            self._enqueue(index)
            self.num_free += len(index)
        elif cached:
            self._make_room(cached)
            state, queue, tail = self._state, self._queue, self._tail
            for block in table[cached - 1 :: -1]:
                if state[block]:
                    state[block] -= 1
                else:
                    queue[tail], state[block] = block, ~tail
                    tail += 1
            self.num_free += tail - self._tail
            self._tail = tail

    def forget_contents(self) -> None:
        """No block is cached any more, and none is held. The free ones keep their order."""
        blocks, _ = self.take(free := self.num_free)
        self._stack, self.num_free = blocks[::-1], free

    def _dequeue(self, count: int) -> NDArray[np.int32]:
        reach = count
        while True:  # Doubling keeps the search within twice the gaps that it passes for good.
            window = self._queue_view[self._head : min(self._head + reach, self._tail)]
            if (found := np.count_nonzero(window)) >= count:
                break
            reach = 2 * reach + 64
        blocks = window if found == len(window) == count else window[window != 0][:count]
        self._head = ~self._state[blocks.item(-1)] + 1
        self._state_view[blocks.astype(np.intp)] = 0
        return blocks

    def _make_room(self, count: int) -> None:
        """Close the gaps in the queue, if `count` more might not fit behind it."""
        if self._tail + count > len(self._queue):
            waiting = self._queue_view[self._head : self._tail]
            self._head = self._tail = 0
            self._enqueue(waiting[waiting != 0].astype(np.intp))

    def _enqueue(self, index: NDArray[np.intp]) -> None:
        start, self._tail = self._tail, self._tail + len(index)
        self._queue_view[start : self._tail] = index
        self._state_view[index] = np.arange(~start, ~self._tail, -1, dtype=np.int32)
