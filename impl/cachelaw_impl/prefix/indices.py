"""Rows of block ids are `array`s, which are cheap when short. Long ones are handed to numpy."""

from array import array

import numpy as np
from numpy.typing import NDArray

FEW = 16
"""Up to this many blocks, a Python loop is faster than starting numpy."""

INT32, INT64, INTP = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.intp)
"""numpy takes these faster than the types that they stand for."""


def as_index(blocks: "array[int]") -> NDArray[np.intp]:
    return np.array(blocks, INTP)
