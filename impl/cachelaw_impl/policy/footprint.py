"""How much memory a value keeps alive. A tensor is told by its methods, without torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def bytes_held(value: object) -> int:
    """The bytes of the distinct storages behind a tensor, an array, or containers of them."""
    if hasattr(value, "untyped_storage"):
        return _storage_of_tensor(value)[1]
    storages: dict[int, tuple[object, int]] = {}  # Holding each one keeps its id its own.
    pending: list[Any] = [value]
    containers: set[int] = set()
    while pending:
        item = pending.pop()
        if hasattr(item, "untyped_storage") or isinstance(item, np.ndarray):
            storage, size = _storage(item)
            storages[id(storage)] = storage, size
        elif not isinstance(item, Mapping | list | tuple):
            raise TypeError(
                f"cannot measure a {type(item).__name__}: a value is a torch tensor, a numpy "
                "array, or a list, tuple or mapping of them"
            )
        elif id(item) not in containers:
            containers.add(id(item))
            pending.extend(item.values() if isinstance(item, Mapping) else item)
    return sum(size for _, size in storages.values())


def _storage(item: Any) -> tuple[object, int]:
    if isinstance(item, np.ndarray) and item.dtype.hasobject:
        raise TypeError("cannot measure an array of Python objects")
    while (owner := _owner(item)) is not None:
        item = owner
    if hasattr(item, "untyped_storage"):
        return _storage_of_tensor(item)
    return item, item.nbytes if isinstance(item, np.ndarray) else memoryview(item).nbytes


def _storage_of_tensor(item: Any) -> tuple[object, int]:
    if item.grad_fn is not None:
        raise ValueError("the tensor keeps its autograd graph alive; store `tensor.detach()`")
    try:
        storage = item.untyped_storage()
    except (NotImplementedError, RuntimeError):
        raise TypeError(f"cannot measure a tensor with the layout {item.layout}") from None
    return storage, storage.nbytes()


def _owner(item: Any) -> Any:
    """What an array or a buffer borrows its memory from, if that can be measured."""
    owner = item.obj if isinstance(item, memoryview) else getattr(item, "base", None)
    if owner is None or hasattr(owner, "untyped_storage") or hasattr(owner, "__array_interface__"):
        return owner
    try:
        memoryview(owner).release()
    except TypeError:
        return None
    return owner
