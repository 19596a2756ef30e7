"""Counting a Python engine's objects, for adapters with the trait `counts_objects`."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, TypeVar

__all__ = ["count_new_objects", "footprint", "outlives"]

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
    seen, frontier, count = {id(cache)}, [cache], 0
    while frontier:
        referents = gc.get_referents(*frontier)
        count += len(referents)
        unseen = {id(each): each for each in referents if id(each) not in seen}
        seen.update(unseen)
        frontier = [
            each
            for each in unseen.values()
            if not isinstance(each, ModuleType | type | FunctionType)
        ]
    return count
