"""All that touches torch, which is imported only once a tensor or a device is met."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
_idle_pinned: list[Any] = []
os.register_at_fork(after_in_child=_idle_pinned.clear)


def _torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        error.add_note("Tensors and devices need torch: pip install 'cachelaw[torch]'")
        raise
    return torch


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def describe(tensor: Any) -> tuple[str, tuple[int, ...], int]:
    """Its dtype, its shape, and its length in bytes once contiguous."""
    if tensor.layout != _torch().strided or tensor.is_quantized or tensor.is_nested:
        raise TypeError("sparse, quantized and nested tensors are not supported")
    if tensor.is_meta:
        raise TypeError("a tensor on the meta device has no data")
    return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.nbytes


def raw(tensor: Any) -> Any:
    """A tensor's bytes as a numpy array: its own memory if that is contiguous and on the CPU."""
    torch = _torch()
    if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if not (tensor.is_cpu and tensor.is_contiguous()):
        # torch cannot copy every dtype, but it can copy integers of the same width.
        if integer := _INTEGERS.get(tensor.element_size()):
            tensor = tensor.view(getattr(torch, integer))
        tensor = tensor.contiguous().cpu()
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def view(data: memoryview, offset: int, dtype_name: str, shape: list[int]) -> Any:
    torch = _torch()
    dtype = vars(torch).get(dtype_name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"torch {torch.__version__} has no dtype {dtype_name!r}")
    if not (count := math.prod(shape)):
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(data, dtype=dtype, count=count, offset=offset).view(shape)


def as_device(device: object) -> Any:
    """A torch device, or None for the CPU."""
    found = _torch().device(device)
    return None if found.type == "cpu" else found


def deliver(tensor: Any, device: Any) -> Any:
    """Start the copy. Only one to CUDA is left running, for `staging` to await."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def staging(length: int, device: Any) -> Iterator[memoryview]:
    """Memory to deliver from. For CUDA it is pinned, which is slow to get, and so is reused."""
    if device.type != "cuda":
        yield np.empty(length, np.uint8).data
        return
    torch = _torch()
    try:
        pinned = _idle_pinned.pop()
    except IndexError:
        pinned = None
    if pinned is None or pinned.numel() < length:
        rounded = 1 << max(length - 1, 4095).bit_length()
        pinned = torch.empty(rounded, dtype=torch.uint8, device="cpu", pin_memory=True)
    try:
        yield memoryview(pinned.numpy())[:length]
    finally:
        torch.cuda.current_stream(device).synchronize()
        _idle_pinned.append(pinned)
