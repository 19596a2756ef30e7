"""Counting a Python engine's objects, for adapters with the trait `counts_objects`."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy

__all__ = ["count_new_objects", "footprint", "outlives", "stranded_bytes"]

Result = TypeVar("Result")


@contextmanager
def _collector_off() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def count_new_objects(call: Callable[..., Result], *arguments: Any) -> tuple[Result, int]:
    """The result of a call, and how many new tracked objects are alive while it is.

    Plain dicts are left out, since an old one looks new when it gets its first tracked entry.
    """
    with _collector_off():
        gc.collect(0)  # Whatever is in the youngest generation after this, the call made.
        result = call(*arguments)
        young = gc.get_objects(0)
    return result, sum(type(each) is not dict for each in young)


def outlives(reference: Callable[[], object], drop: Callable[[], object]) -> bool:
    """Whether the target of a weak reference is alive after `drop`, with the collector off."""
    with _collector_off():
        drop()
        return reference() is not None


def footprint(cache: object) -> int:
    """How many references can be reached from a cache, short of modules, classes and functions."""
    return sum(map(len, _references(cache)))


def stranded_bytes(index: object) -> int:
    """The bytes of numpy arrays and tensors that an index keeps alive but no slice of them covers.

    Give it the index alone: a free list or a pool may rightly use part of an array.
    """
    reached = {id(each): each for level in _references(index) for each in level}
    sizes: dict[int, int] = {}
    for each in reached.values():
        if isinstance(each, numpy.ndarray):
            whole = each.base if isinstance(each.base, numpy.ndarray) else each
            address, size = id(whole), whole.nbytes
        elif hasattr(type(each), "untyped_storage"):
            address, size = each.untyped_storage().data_ptr(), each.untyped_storage().nbytes()
        else:
            continue
        sizes[address] = sizes.get(address, size) - each.nbytes
    return sum(max(0, size) for size in sizes.values())


def _references(root: object) -> Iterator[list[Any]]:
    """What each reference leads to, level by level."""
    seen, frontier = {id(root)}, [root]
    while frontier:
        referents = gc.get_referents(*frontier)
        yield referents
        unseen = {id(each): each for each in referents if id(each) not in seen}
        seen.update(unseen)
        frontier = [
            each
            for each in unseen.values()
            if not isinstance(each, ModuleType | type | FunctionType)
        ]
