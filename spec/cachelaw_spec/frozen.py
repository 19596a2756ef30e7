"""An immutable mapping, so that a state can be shared, compared and hashed."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class FrozenMap(dict[Key, Value]):
    """A dictionary whose changes return a new one."""

    def updated(self, changes: Mapping[Key, Value]) -> "FrozenMap[Key, Value]":
        return FrozenMap({**self, **changes})

    def without(self, keys: Iterable[Key]) -> "FrozenMap[Key, Value]":
        kept = dict(self)
        for key in keys:
            kept.pop(key, None)
        return FrozenMap(kept)

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def _refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise TypeError("a FrozenMap cannot be changed in place")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse
