"""The way of a request from the front end to the workers, and what is seen along it."""

import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field

from cachelaw_spec.contract import trait

DAMAGED = "damaged"
"""Reported in place of the label of a payload that is not whole."""


def label(key: str, request: str) -> str:
    """What tells one payload from all others: the item, and the request that processed it."""
    return f"{key}@{request}"


def key_of(payload: str) -> str:
    return payload.partition("@")[0]


def _check_names(*names: str) -> None:
    if not all(re.fullmatch(r"[\w-]{1,40}", name, re.ASCII) for name in names):
        raise ValueError("a name is 1 to 40 letters, digits, hyphens and underscores")


@dataclass(frozen=True)
class Item:
    """What a key stands for."""

    key: str
    size: int = 1
    modality: str = "image"

    def __post_init__(self) -> None:
        _check_names(self.key, self.modality)
        if self.size < 1:
            raise ValueError("size is at least 1")


@dataclass(frozen=True)
class Config:
    """Room for payloads whose sizes sum to `capacity`."""

    capacity: int
    _: KW_ONLY
    items: tuple[Item, ...] = ()
    """A key that is not listed is an image of size 1."""
    max_item: int | None = None
    """A larger item need not be stored. None is the capacity."""
    receivers: int = 1
    """Every one of them reads every request, as tensor-parallel workers do."""

    def __post_init__(self) -> None:
        if min(self.capacity, self.receivers) < 1 or self.largest < 1:
            raise ValueError("capacity, max_item and receivers are at least 1")
        if len({item.key for item in self.items}) < len(self.items):
            raise ValueError("a key is listed twice")

    @property
    def largest(self) -> int:
        """The size of the largest item that has to be stored."""
        return self.capacity if self.max_item is None else min(self.max_item, self.capacity)

    def size(self, key: str) -> int:
        return next((item.size for item in self.items if item.key == key), 1)

    def modality(self, key: str) -> str:
        return next((item.modality for item in self.items if item.key == key), "image")

    def fits(self, keys: Iterable[str]) -> bool:
        """Whether the capacity holds one of each together."""
        return sum(map(self.size, set(keys))) <= self.capacity


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a pair promises. The defaults are one sender and one receiver, joined by a queue."""

    senders: int = trait(1, "How many senders it serves.")
    receivers: int = trait(1, "How many receivers it serves, at most.")
    shares: bool = trait(False, "What one sender has stored, the others reuse.")
    omits: bool = trait(True, "A stored payload does not travel with the request.")
    notes: bool = trait(False, "A sender keeps notes on each item, such as its prompt edits.")
    reorders: bool = trait(False, "Requests may be delivered in any order.")
    resumes: bool = trait(True, "It has `resume`.")
    resets_in_flight: bool = trait(False, "It may be reset while requests are in flight.")
    retries: bool = trait(
        False,
        "A miss is an error that the caller can retry.",
        duty="Send a request again when it is answered with a miss.",
        waives=("media.omitted-payload-resolves",),
    )
    rejects: bool = trait(
        True,
        "It has `reject`.",
        duty="Deliver every request that a sender has prepared.",
        waives=("media.omitted-payload-resolves", "media.rejection-is-harmless"),
    )
    modalities: bool = trait(
        True,
        "One request may have items of several modalities.",
        duty="Put items of one modality only in each request.",
        waives=("media.omitted-payload-resolves", "media.orderly-request-resolves"),
    )
    client_keys: bool = trait(
        False, "Clients choose keys, and may send one again with other content."
    )
    counts: bool = trait(False, "A sender reports its `lookups` and `hits`.")

    def __post_init__(self) -> None:
        if not (1 <= self.senders <= 64 and 1 <= self.receivers <= 64):
            raise ValueError("senders and receivers are each from 1 to 64")

    @property
    def never_misses(self) -> bool:
        return self.omits and not self.retries

    @property
    def client_keys_and_notes(self) -> bool:
        return self.client_keys and self.notes


@dataclass(frozen=True)
class Send:
    """A front end looks up a request's items, processes those it lacks, and prepares the message.

    Processing an item yields a payload, and notes, labelled `KEY@REQUEST`.
    """

    request: str
    items: tuple[str, ...]
    """Keys in the order of the prompt. One may occur twice."""
    sender: int = 0

    def __post_init__(self) -> None:
        _check_names(self.request, *self.items)
        if not self.items or self.sender < 0:
            raise ValueError("a request has at least one item, and sender is at least 0")


@dataclass(frozen=True)
class Reject:
    """The front end drops a request that it has prepared, so that the message never leaves."""

    request: str
    late: bool = False
    """False if the prompt, with its items, is too long. True if a later check or its client
    stops it."""
    needs = "rejects"


@dataclass(frozen=True)
class Deliver:
    """The message reaches the engine, where the request waits to be scheduled."""

    request: str


@dataclass(frozen=True)
class Run:
    """The request is scheduled, and every receiver yields its payloads."""

    request: str


@dataclass(frozen=True)
class Resume:
    """A running request is preempted and scheduled again. Every receiver yields its payloads."""

    request: str
    needs = "resumes"


@dataclass(frozen=True)
class Finish:
    """A delivered request ends. If it has not run, this is an abort."""

    request: str


@dataclass(frozen=True)
class Reset:
    """Clear senders and receivers. Later requests must get payloads that are processed anew."""


Operation = Send | Reject | Deliver | Run | Resume | Finish | Reset


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What an operation shows."""

    processed: frozenset[str] = frozenset()
    """After `send`: the items that the sender did not have."""
    carried: frozenset[str] = frozenset()
    """After `send`: the items whose payload is in the message."""
    notes: tuple[str, ...] | None = field(default=None, metadata={"optional": True})
    """After `send`: the label of the notes on each item."""
    missed: frozenset[str] = frozenset()
    """After `deliver`, `run` or `resume`: omitted items that a receiver lacks. That ends the
    request, and its sender has been told."""
    payloads: tuple[tuple[str, ...], ...] = ()
    """After `run` or `resume`: for each receiver, the label of each item's payload."""
    stored: frozenset[str] = field(compare=False)
    """The items whose payloads the cache keeps, wherever it does. Listing them is not a use."""
    lookups: int | None = field(default=None, compare=False, metadata={"optional": True})
    """After `send`: by how much the sender's own count of lookups grew."""
    hits: int | None = field(default=None, compare=False, metadata={"optional": True})
    """After `send`: by how much its count of hits grew."""
