"""An in-process cache of tensors, bounded in bytes."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic

from cachelaw_impl.policy.base import Key, Policy, positive
from cachelaw_impl.policy.footprint import bytes_held
from cachelaw_impl.policy.names import POLICIES


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """What a `TensorCache` has done since it was made, and what it holds now."""

    hits: int
    misses: int
    evictions: int
    refusals: int
    """Values that `put` did not store for lack of room."""
    entries: int
    used_bytes: int

    @property
    def hit_ratio(self) -> float:
        return self.hits / max(1, self.hits + self.misses)


class TensorCache(Generic[Key]):
    """Keeps tensors, on whatever device they are, within `capacity_bytes`. It never copies them.

    `policy` is a name in `POLICIES`, or makes a `Policy` from a capacity. An entry is not evicted
    while it is pinned, nor within `min_age_seconds` of its last use. Not thread-safe.
    """

    def __init__(
        self,
        capacity_bytes: int,
        policy: str | Callable[[int], Policy[Key]] = "lru",
        *,
        min_age_seconds: float = 0,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        if isinstance(policy, str):
            if policy not in POLICIES:
                raise ValueError(f"no policy {policy!r}; there are {', '.join(POLICIES)}")
            policy = POLICIES[policy]
        if not min_age_seconds >= 0:
            raise ValueError(f"min_age_seconds must be 0 or more, not {min_age_seconds}")
        self._policy = policy(positive("capacity_bytes", capacity_bytes))
        self._values: dict[Key, Any] = {}
        # Not a method of this cache: that cycle would keep dropped tensors until a collection.
        self._policy.on_evict = self._values.__delitem__
        self._min_age, self._clock = min_age_seconds, clock
        self._young: OrderedDict[Key, float] = OrderedDict()  # Each holds a pin in the policy.
        self._pins: dict[Key, int] = {}
        self._hits = self._misses = self._refusals = self._stored = self._removed = 0

    def get(self, key: Key, **hints: Any) -> Any:
        """The value, or None. Hints, such as `priority`, go to the policy's `access`."""
        value = self._values.get(key)
        if value is None:
            self._misses += 1
            return None
        if self._young:
            self._release_the_old()
        if hints:
            self._policy.access(key, **hints)
        else:
            self._policy.access(key)
        self._hits += 1
        if self._min_age:
            self._protect(key)
        return value

    def put(self, key: Key, value: Any, **hints: Any) -> bool:
        """Store a tensor, an array or containers of them, and return whether there was room.

        The value is charged for every storage that it keeps alive. One that does not fit beside
        the pinned and young entries evicts nothing. An earlier value of the key goes either way.
        """
        size = bytes_held(value) or 1  # Or empty tensors could pile up without bound.
        if key in self._values:
            if hints:  # If the policy refuses them, the earlier value is still there.
                self._policy.access(key, **hints)
            self.remove(key)
        if self._young:
            self._release_the_old()
        self._policy.access(key, size, **hints)
        if key not in self._policy:
            self._refusals += 1
            return False
        self._values[key] = value
        self._stored += 1
        if self._min_age:
            self._protect(key)
        return True

    def fetch(self, key: Key, compute: Callable[[], Any], **hints: Any) -> Any:
        """The cached value, or else the computed one, which is stored if there is room."""
        value = self.get(key, **hints)
        if value is None:
            self.put(key, value := compute(), **hints)
        return value

    def remove(self, key: Key) -> bool:
        """Drop an entry, however young, and return whether it was there."""
        if key in self._pins:
            raise ValueError(f"{key!r} is pinned; unpin it before removing or replacing it")
        if self._young.pop(key, None) is not None:
            self._policy.unpin(key)
        if found := self._policy.remove(key):
            del self._values[key]
            self._removed += 1
        return found

    def evict(self) -> Key | None:
        """Drop the policy's next victim and return its key, or None if no entry may go."""
        self._release_the_old()
        return self._policy.evict()

    def pin(self, key: Key) -> bool:
        """Keep an entry until it has been unpinned as often, and return whether it was there."""
        if found := self._policy.pin(key):
            self._pins[key] = self._pins.get(key, 0) + 1
        return found

    def unpin(self, key: Key) -> bool:
        """Undo one `pin`, and return whether the entry was there."""
        if key not in self._values:
            return False
        if key not in self._pins:
            raise ValueError(f"{key!r} is not pinned")
        self._pins[key] -= 1
        if not self._pins[key]:
            del self._pins[key]
        return self._policy.unpin(key)

    @property
    def statistics(self) -> Statistics:
        return Statistics(
            hits=self._hits,
            misses=self._misses,
            evictions=self._stored - self._removed - len(self._values),
            refusals=self._refusals,
            entries=len(self._values),
            used_bytes=self._policy.used,
        )

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[Key]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _protect(self, key: Key) -> None:
        if self._young.pop(key, None) is None:
            self._policy.pin(key)
        self._young[key] = self._clock() + self._min_age

    def _release_the_old(self) -> None:
        young, now = self._young, self._clock()
        while young and young[key := next(iter(young))] <= now:
            del young[key]
            self._policy.unpin(key)
