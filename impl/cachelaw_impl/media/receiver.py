"""The receiving end, which only does what parcels say."""

from collections.abc import Iterator
from typing import Any

from cachelaw_impl.media.parcel import Parcel


class MissingPayloadError(LookupError):
    """A parcel relies on payloads that this receiver never got. Reset the sender, and resend."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__(keys)
        self.keys = keys

    def __str__(self) -> str:
        return f"the receiver lacks {self.keys!r:.200}: it is new, or this is not its sender"


class Receiver:
    """The payloads that one sender has stored, within that sender's capacity. For one thread."""

    def __init__(self) -> None:
        self._slots: dict[int, tuple[str, Any]] = {}

    def receive(self, parcel: Parcel) -> list[Any]:
        """The payload of each key. Parcels may come in any order, each at most once.

        The payloads are the cache's own objects, and must not be changed.
        """
        keys, slots, payloads, drops = parcel
        found = dict(payloads)
        for key, slot in slots.items():
            if key not in found and (stored := self._slots.get(slot)) and stored[0] == key:
                found[key] = stored[1]
        if missing := [key for key in dict.fromkeys(keys) if key not in found]:
            raise MissingPayloadError(missing)
        for slot in drops:
            self._slots.pop(slot, None)
        for key, slot in slots.items():
            self._slots[slot] = key, found[key]
        return [found[key] for key in keys]

    def __iter__(self) -> Iterator[str]:
        """The key of each stored payload."""
        return (key for key, _ in self._slots.values())
