"""Blocks with the same contents."""

import numpy as np


class Duplicates:
    """Each set of equal blocks is a ring in order of age. The tree holds the oldest."""

    def __init__(self, num_blocks: int) -> None:
        self.next: dict[int, int] = {}  # The next younger, and for the youngest the oldest.
        self._previous: dict[int, int] = {}
        self.has_duplicate = np.zeros(num_blocks + 1, np.bool_)

    def add(self, oldest: int, block: int) -> None:
        youngest = self._previous.get(oldest, oldest)
        self.next[youngest], self.next[block] = block, oldest
        self._previous[block], self._previous[oldest] = youngest, block
        self.has_duplicate[oldest] = self.has_duplicate[block] = True

    def remove(self, block: int) -> int:
        """Take a block out of its ring, and return the one after it."""
        following, preceding = self.next.pop(block), self._previous.pop(block)
        self.has_duplicate[block] = False
        if following == preceding:
            del self.next[following], self._previous[following]
            self.has_duplicate[following] = False
        else:
            self.next[preceding], self._previous[following] = following, preceding
        return following
