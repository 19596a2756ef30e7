"""How soon each class of prefix comes back, learnt an epoch at a time.

The sums run in the profile's order, so that both round alike and rank ties alike.
"""

from array import array

import numpy as np
from numpy.typing import NDArray

NUM_CLASSES = 32
HORIZON = 128
MEMORY = 0.998
_EDGES = np.array((0, 1, 2, 3, 5, 7, 10, 14, 19, 26, 35, 47, 63, 85, HORIZON))
_WIDTHS = np.diff(_EDGES).astype(np.float64)[:, None]
_BIN_OF = np.repeat(np.arange(len(_WIDTHS)), np.diff(_EDGES)).tolist()
_REACHED = np.tri(len(_WIDTHS), dtype=np.bool_)[:, :, None]
"""Whether a stay that lasts to one bin can have begun in another."""


class Forecast:
    """Tables have a row for each age or bin of ages, and a column for each class."""

    def __init__(self, pool_grains: int) -> None:
        self._pool_grains = pool_grains
        self._waiting = array("q", [0]) * (HORIZON * NUM_CLASSES)
        self._returned = array("q", [0]) * (len(_WIDTHS) * NUM_CLASSES)  # In this epoch.
        self._hits = np.zeros((len(_WIDTHS), NUM_CLASSES))
        self._waits = np.zeros_like(self._hits)
        self._promises = self._work_out()

    def arrive(self, kind: int, count: int) -> None:
        self._waiting[kind] += count

    def come_back(self, kind: int, age: int, count: int) -> None:
        self._waiting[age * NUM_CLASSES + kind] -= count
        self._returned[_BIN_OF[age] * NUM_CLASSES + kind] += count

    def promise(self, kind: int, age: int) -> float:
        """In proportion to the most hits an epoch that keeping a grain longer would yield."""
        return self._promises.item(_BIN_OF[age], kind) if age < HORIZON else 0.0

    def learn(self) -> None:
        """End an epoch."""
        waiting = np.frombuffer(self._waiting, np.int64).reshape(-1, NUM_CLASSES)
        returned = np.frombuffer(self._returned, np.int64).reshape(-1, NUM_CLASSES)
        self._hits = self._hits * MEMORY + returned
        self._waits = self._waits * MEMORY + np.add.reduceat(waiting, _EDGES[:-1])
        waiting[1:], waiting[0], returned[:] = waiting[:-1], 0, 0
        self._promises = self._work_out()

    def _work_out(self) -> NDArray[np.float64]:
        hits, waits = self._hits, self._waits
        weak, strong = self._pool_grains / 16, self._pool_grains * _WIDTHS
        common = (hits.cumsum(1)[:, -1:] + weak * _WIDTHS / (4 * _EDGES[1:, None])) / (
            waits.cumsum(1)[:, -1:] + weak * _WIDTHS
        )
        factor = (hits.cumsum(0)[-1] + weak) / ((waits * common).cumsum(0)[-1] + weak)
        rates = ((hits + strong * (common * factor)) / (waits + strong))[:, None]

        left = np.where(_REACHED, 1 / (1 + rates * _WIDTHS[:, None]), 1.0).cumprod(0)
        stays = left * (_WIDTHS[:, None] * _REACHED)
        best = ((stays * rates).cumsum(0) / (stays.cumsum(0) + ~_REACHED)).max(0)
        fractions, exponents = np.frexp(best)
        promises: NDArray[np.float64] = np.ldexp(np.floor(8 * fractions), exponents)
        return promises
