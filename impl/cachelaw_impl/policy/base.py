"""What every policy shares: sizes, pins, and making room."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator
from numbers import Integral
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


def positive(name: str, value: int) -> int:
    """The value as a plain integer, if it is a whole number from 1 up."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return int(value)


class Policy(ABC, Generic[Key]):
    """Decides which keys stay, so that their sizes sum to at most `capacity`.

    A policy holds no values: `on_evict` tells their owner of each victim, and must not change the
    policy. A new policy defines `on_insert`, `on_hit`, `on_remove` and `take_victim`. Policies are
    not thread-safe.
    """

    def __init__(self, capacity: int, *, on_evict: Callable[[Key], object] | None = None) -> None:
        self._capacity = self._free = self._unpinned_room = positive("capacity", capacity)
        self._sizes: dict[Key, int] = {}
        self._pins: dict[Key, int] = {}
        self.on_evict = on_evict

    def access(self, key: Key, size: int = 1) -> bool:
        """Use a key, and return True on a hit. A hit keeps the size that the key came with.

        A miss stores the key and evicts for it. If it is larger than what the pinned keys leave of
        the capacity, it is not stored and nothing changes.
        """
        sizes = self._sizes
        if key in sizes:
            self.on_hit(key)
            return True
        if type(size) is not int or size < 1:
            size = positive("size", size)
        if size <= self._unpinned_room:
            self.on_miss(key)
            while self._free < size:
                self._evict()
            sizes[key] = size
            self._free -= size
            self.on_insert(key, size)
        return False

    def evict(self) -> Key | None:
        """Drop the next victim and return it, or None if no key is unpinned."""
        return self._evict() if len(self._sizes) > len(self._pins) else None

    def remove(self, key: Key) -> bool:
        """Drop a key, and return whether it was there. A pinned key raises ValueError."""
        if key not in self._sizes:
            return False
        if key in self._pins:
            raise ValueError(f"{key!r} is pinned; unpin it before removing it")
        self.on_remove(key)
        self._free += self._sizes.pop(key)
        return True

    def pin(self, key: Key) -> bool:
        """Keep a key until it has been unpinned as often, and return whether it was there."""
        if key not in self._sizes:
            return False
        count = self._pins[key] = self._pins.get(key, 0) + 1
        if count == 1:
            self._unpinned_room -= self._sizes[key]
        return True

    def unpin(self, key: Key) -> bool:
        """Undo one `pin`, and return whether the key was there. Neither counts as a use."""
        if key not in self._sizes:
            return False
        if key not in self._pins:
            raise ValueError(f"{key!r} is not pinned")
        self._pins[key] -= 1
        if not self._pins[key]:
            del self._pins[key]
            self._unpinned_room += self._sizes[key]
            self.on_unpin(key)
        return True

    @property
    def capacity(self) -> int:
        return self._capacity

    @property
    def used(self) -> int:
        """The sum of the keys' sizes."""
        return self._capacity - self._free

    @property
    def num_pinned(self) -> int:
        return len(self._pins)

    def __contains__(self, key: object) -> bool:
        return key in self._sizes

    def __iter__(self) -> Iterator[Key]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    @abstractmethod
    def on_insert(self, key: Key, size: int) -> None:
        """A key has been stored."""

    @abstractmethod
    def on_hit(self, key: Key) -> None:
        """A stored key has been used again."""

    @abstractmethod
    def on_remove(self, key: Key) -> None:
        """The caller is removing a stored key."""

    @abstractmethod
    def take_victim(self, pinned: Collection[Key]) -> Key:
        """Forget and return a stored key that is not in `pinned`. There always is one."""

    def on_miss(self, key: Key) -> None:
        """Room is about to be made for a key."""

    def on_unpin(self, key: Key) -> None:
        """A key has lost its last pin."""

    def _evict(self) -> Key:
        key = self.take_victim(self._pins)
        if key in self._pins or key not in self._sizes:
            state = "pinned" if key in self._pins else "not stored"
            raise RuntimeError(f"{type(self).__name__}.take_victim chose {key!r}, which is {state}")
        self._free += self._sizes.pop(key)
        if self.on_evict is not None:
            self.on_evict(key)
        return key
