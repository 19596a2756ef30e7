"""Names for the prefixes of a prompt, which outlive its blocks."""

from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.eviction.order import Visit
from cachelaw_impl.prefix.request import PLAIN

NAME_BYTES = 8


class GrainNames:
    """A 64-bit hash of each prefix that ends a grain of blocks: its tokens times fixed random
    weights, summed. Two that collide can mislead eviction, but no request."""

    def __init__(self, grain: int, block_size: int, lookahead: int) -> None:
        self._grain, self._width, self._lookahead = grain, grain * block_size, lookahead
        self._in_grain = _weights(0, self._width).astype(np.uint32)
        self._of_grain = _weights(1, 0)

    def of(self, visit: Visit) -> NDArray[np.uint64]:
        tokens, first = np.frombuffer(visit.tokens, np.uint32), self._lookahead
        count = max(0, len(tokens) - first) // self._width
        if count > len(self._of_grain):
            self._of_grain = _weights(1, 2 * count)
        rows = tokens[first : first + count * self._width].reshape(count, self._width)
        sums: NDArray[np.uint64] = np.einsum("ij,j->i", rows, self._in_grain).astype(np.uint64)
        sums += 2**32  # So that a grain of zeros counts too.
        if first or visit.marks is not PLAIN:
            for block, mark in visit.marks.items():
                content = mark if block else mark + tokens[:first].tobytes()
                if block // self._grain < count and content != PLAIN[0]:
                    digest = blake2b(b"%d %b" % (block, content), digest_size=NAME_BYTES).digest()
                    sums[block // self._grain :][:1] += np.frombuffer(digest, np.uint64)
        sums *= self._of_grain[:count]
        return np.add.accumulate(sums)


def _weights(seed: int, count: int) -> NDArray[np.uint64]:
    """Odd, and the same at the same index whatever the count."""
    return np.random.PCG64(seed).random_raw(count) | np.uint64(1)
