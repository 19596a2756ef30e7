"""What goes into a sender, and what travels from it to the receiver."""

from typing import Any, NamedTuple


class Processed(NamedTuple):
    """One item, as the front end's processor made it."""

    payload: Any
    size: int
    """What the payload counts against the capacity, in the same unit."""
    notes: Any = None
    """What the front end needs again on a hit, such as prompt edits. It stays in the sender."""


class Parcel(NamedTuple):
    """The media of one request. Its payloads aside, it is plain data that JSON can carry."""

    keys: list[str]
    """In the order of the prompt."""
    slots: dict[str, int]
    """Where the receiver has, or is to store, a key's payload. No number is used twice."""
    payloads: dict[str, Any]
    drops: list[int]
    """The slots to empty first."""
