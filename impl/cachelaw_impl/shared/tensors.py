"""All that touches torch, which is imported only once a tensor or a device is met."""

import ctypes
import functools
import math
import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

_INTEGERS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64"}
_IN_NUMPY = {
    *_INTEGERS.values(),
    *("bool", "int8", "float16", "float32", "float64", "complex64", "complex128"),
}
_pinned: deque[tuple[Any, Any]] = deque()
"""Pinned buffers, each with the CUDA event after which it is free."""
os.register_at_fork(after_in_child=_pinned.clear)


@functools.cache
def _torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError as error:
        error.add_note("Tensors and devices need torch: pip install 'cachelaw[torch]'")
        raise
    return torch


@functools.cache
def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def _dtype(name: str) -> Any:
    torch = _torch()
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"torch {torch.__version__} has no dtype {name!r}")
    return dtype


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and (type(value) is torch.Tensor or type(value) is torch.nn.Parameter)


def describe(tensor: Any) -> tuple[str, tuple[int, ...], int]:
    """Its dtype, its shape, and its length in bytes once contiguous."""
    if tensor.layout is not _torch().strided or tensor.is_quantized or tensor.is_nested:
        raise TypeError("sparse, quantized and nested tensors are not supported")
    if tensor.is_meta:
        raise TypeError("a tensor on the meta device has no data")
    return _name(tensor.dtype), tuple(tensor.shape), tensor.nbytes


class _Memory(ctypes.c_char * 2**46):  # type: ignore[misc]
    """From some address on. One type serves every length, since to make a type is slow."""

    __slots__ = ("storage",)


def raw(tensor: Any, length: int) -> memoryview:
    """The bytes of a tensor that has some: its own memory if that is contiguous and on the CPU."""
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
        if _name(tensor.dtype) not in _IN_NUMPY:  # torch cannot copy all such dtypes.
            tensor = tensor.view(_dtype(_INTEGERS[tensor.itemsize]))
        tensor = tensor.contiguous().cpu()
    if not (address := tensor.data_ptr()):
        raise TypeError("the tensor has no storage")
    memory = _Memory.from_address(address)
    memory.storage = tensor.untyped_storage()
    return memoryview(memory).cast("B")[:length]


def view(data: memoryview, offset: int, dtype_name: str, shape: list[int]) -> Any:
    torch, dtype, count = _torch(), _dtype(dtype_name), math.prod(shape)
    try:
        if not count:
            return torch.empty(shape, dtype=dtype, device="cpu")
        if count < 0:
            raise ValueError("a shape is negative")
        return torch.frombuffer(data, dtype=dtype, count=count, offset=offset).resize_(shape)
    except RuntimeError as error:
        raise ValueError(error) from None


def as_device(device: object) -> Any:
    """A torch device, or None for the CPU."""
    found = _torch().device(device)
    return None if found.type == "cpu" else found


def deliver(tensor: Any, device: Any) -> Any:
    """Start the copy. Only one to CUDA is left running, for `Deliveries` to await."""
    return tensor.to(device, non_blocking=device.type == "cuda")


class Deliveries:
    """One transaction's copies to devices.

    A CUDA stream may be seconds behind, and an open snapshot keeps pages from reuse. So a copy is
    only queued, and `wait` comes once the snapshot has closed.
    """

    def __init__(self) -> None:
        self._events: list[tuple[int, Any]] = []

    @contextmanager
    def staging(self, length: int, device: Any) -> Iterator[memoryview]:
        """Memory to deliver from. For CUDA it is pinned, which is slow to get, and so is reused."""
        if device.type != "cuda":
            yield np.empty(length, np.uint8).data
            return
        buffer = _free_pinned(length)
        try:
            yield memoryview(buffer.numpy())[:length]
        finally:
            copied = _torch().cuda.current_stream(device).record_event()
            _pinned.append((buffer, copied))
            self._events.append((os.getpid(), copied))

    def wait(self) -> None:
        """Until every copy has arrived. A forked child cannot wait for its parent's."""
        events, self._events = self._events, []
        for pid, event in events:
            if pid == os.getpid():
                event.synchronize()


def _free_pinned(length: int) -> Any:
    """A buffer that no copy is still reading. Free ones that are too short go back to torch."""
    with suppress(IndexError):  # Another thread has taken the last.
        for _ in range(len(_pinned)):
            buffer, copied = _pinned.popleft()
            if not copied.query():
                _pinned.append((buffer, copied))
            elif buffer.numel() >= length:
                return buffer
    torch, rounded = _torch(), 1 << max(length - 1, 4095).bit_length()
    return torch.empty(rounded, dtype=torch.uint8, device="cpu", pin_memory=True)
