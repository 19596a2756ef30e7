"""Least recently used."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Lru(Generic[Key]):
    """Keeps the `capacity` keys that were accessed last. Every call is O(1)."""

    def __init__(self, capacity: int) -> None:
        if capacity < 1:
            raise ValueError(f"capacity must be at least 1, not {capacity}")
        self._capacity = capacity
        self._keys: OrderedDict[Key, None] = OrderedDict()

    def access(self, key: Key) -> bool:
        """Use a key, storing it if it is absent. True on a hit."""
        keys = self._keys
        if key in keys:
            keys.move_to_end(key)
            return True
        if len(keys) == self._capacity:
            keys.popitem(False)
        keys[key] = None
        return False

    def remove(self, key: Key) -> bool:
        """Drop a key. True if it was there."""
        return self._keys.pop(key, True) is None

    def evict(self) -> Key | None:
        """Drop the next victim and return it, or None if the cache is empty."""
        return self._keys.popitem(False)[0] if self._keys else None

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
