"""Sending indices to a device without waiting for it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def upload(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """As int64. torch's pinned allocator does not reuse a buffer until its copy has finished."""
    tensor = torch.from_numpy(np.array(values, np.int64))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)
