"""Rows of block ids are `array`s, which are cheap when short. Long ones are handed to numpy."""

from array import array

import numpy as np
from numpy.typing import NDArray

FEW = 16
"""Up to this many blocks, a Python loop is faster than starting numpy."""

INT32 = np.dtype(np.int32)


def as_index(blocks: "array[int]") -> NDArray[np.intp]:
    return np.array(blocks, np.intp)
