"""The sending end, which makes every decision.

Two caches that each decide for themselves drift apart as soon as a request is lost or overtaken.
Here a payload is omitted only once a parcel that carried it is known to have arrived, its slot is
pinned while any parcel names it, and every parcel repeats the drops that may not have arrived.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from cachelaw_impl.media.parcel import Parcel, Processed
from cachelaw_impl.policy import Lru, Policy
from cachelaw_impl.policy.base import positive


@dataclass(frozen=True, eq=False)
class Shipment:
    """A prepared request. It must be settled with `Sender.delivered` or `Sender.cancel`."""

    parcel: Parcel
    notes: list[Any]
    """For each of the parcel's keys."""


class _Account(NamedTuple):
    """What settling a shipment needs, kept apart since its caller may use the shipment up."""

    pinned: list[int]
    carried: dict[int, Any]
    """The notes of each slot whose payload is in the parcel."""
    drops: list[int]


@dataclass(slots=True)
class _Entry:
    key: str
    pins: int = 0
    arrived: bool = False
    notes: Any = None


class Sender:
    """Keeps account of what one `Receiver` stores. Threads can share it.

    `policy` is a class of `cachelaw_impl.policy`, or one's own, that needs no hints.
    """

    def __init__(self, capacity: int, policy: Callable[..., Policy[int]] = Lru) -> None:
        self._policy = policy(capacity, on_evict=self._forget)
        self._entries: dict[int, _Entry] = {}
        self._current: dict[str, int] = {}
        self._drops: set[int] = set()
        self._unsettled: dict[Shipment, _Account] = {}
        self._numbers, self._resets = count(), 0
        self._lock = threading.Lock()

    def send(
        self, keys: Iterable[str], process: Callable[[list[str]], Sequence[Processed]]
    ) -> Shipment:
        """Prepare a request. `process` gets the distinct keys that must be carried, if any.

        It runs with no lock held. If it raises, nothing is left to settle.
        """
        keys = _checked(keys)
        with self._lock:
            resets = self._resets
            slots = {key: self._current[key] for key in keys if key in self._current}
            notes = {key: e.notes for key in slots if (e := self._entries[slots[key]]).arrived}
            for slot in slots.values():
                self._policy.access(slot)
                self._pin(slot)
        try:
            made = _run(process, [key for key in dict.fromkeys(keys) if key not in notes])
        except BaseException:
            with self._lock:
                self._unpin(slots.values())
            raise
        with self._lock:
            for key, item in made.items():
                notes[key] = item.notes
                # What was processed while a reset came is good for this request only.
                if key not in slots and resets == self._resets and self._admit(key, item.size):
                    slots[key] = self._current[key]
                    self._pin(slots[key])
            payloads = {key: item.payload for key, item in made.items()}
            parcel = Parcel(keys, slots, payloads, sorted(self._drops))
            shipment = Shipment(parcel, [notes[key] for key in keys])
            carried = {slots[key]: notes[key] for key in made if key in slots}
            self._unsettled[shipment] = _Account([*slots.values()], carried, [*parcel.drops])
        return shipment

    def delivered(self, shipment: Shipment) -> None:
        """The receiver has taken the parcel, as the first answer to its request shows."""
        with self._lock:
            pinned, carried, drops = self._settle(shipment)
            self._drops.difference_update(drops)
            for slot, notes in carried.items():
                entry = self._entries[slot]
                entry.arrived, entry.notes = True, notes
            self._unpin(pinned)

    def cancel(self, shipment: Shipment) -> None:
        """The parcel will not arrive from now on. It does no harm if it has arrived already."""
        with self._lock:
            self._unpin(self._settle(shipment).pinned)

    def reset(self) -> None:
        """Forget every item. Parcels on their way still resolve, and the next frees the room."""
        with self._lock:
            self._resets += 1
            self._current.clear()
            for slot in [slot for slot, entry in self._entries.items() if not entry.pins]:
                self._remove(slot)

    @property
    def used(self) -> int:
        """The sizes of the items that the receiver has, or is about to get."""
        return self._policy.used

    def _settle(self, shipment: Shipment) -> _Account:
        if shipment not in self._unsettled:
            raise ValueError("the shipment is settled already, or is another sender's")
        return self._unsettled.pop(shipment)

    def _admit(self, key: str, size: int) -> bool:
        if key not in self._current:  # Another thread may have made its entry meanwhile.
            self._policy.access(slot := next(self._numbers), size)
            if slot in self._policy:
                self._entries[slot], self._current[key] = _Entry(key), slot
        return key in self._current

    def _pin(self, slot: int) -> None:
        self._policy.pin(slot)
        self._entries[slot].pins += 1

    def _unpin(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self._policy.unpin(slot)
            entry = self._entries[slot]
            entry.pins -= 1
            if not entry.pins and not (entry.arrived and self._current.get(entry.key) == slot):
                self._remove(slot)

    def _remove(self, slot: int) -> None:
        self._policy.remove(slot)
        self._forget(slot)

    def _forget(self, slot: int) -> None:
        key = self._entries.pop(slot).key
        if self._current.get(key) == slot:
            del self._current[key]
        self._drops.add(slot)


def _checked(keys: Iterable[str]) -> list[str]:
    listed = list(keys)
    if isinstance(keys, str) or not all(isinstance(key, str) for key in listed):
        raise TypeError(f"keys must be a list of strings, not {keys!r:.80}")
    return listed


def _run(
    process: Callable[[list[str]], Sequence[Processed]], keys: list[str]
) -> dict[str, Processed]:
    items = list(process(list(keys))) if keys else []
    if len(items) != len(keys):
        raise ValueError(f"process returned {len(items)} items for {len(keys)} keys")
    for key, item in zip(keys, items, strict=True):
        if not isinstance(item, Processed):
            raise TypeError(f"process must return a Processed for {key!r:.80}")
        positive(f"the size of {key!r:.80}", item.size)
    return dict(zip(keys, items, strict=True))
