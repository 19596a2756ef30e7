"""What is fixed when a cache is created, and the sizes that follow from it."""

import mmap
from dataclasses import dataclass
from typing import NamedTuple

MIB = 2**20
PAGE_BYTES = min(mmap.PAGESIZE, 32768)
"""The size of LMDB's pages on this machine."""
PAGE_HEADER_BYTES = 16
INDEX_BYTES = 256
"""An item's record and its place in the order, in half-empty pages."""
_MAX_BYTES = 2**44
_MAX_SECONDS = 10**9


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The directory records these, and every user of the cache goes by them."""

    capacity_bytes: int = 4096 * MIB
    """The sizes of all live items never add up to more."""
    max_item_bytes: int = 128 * MIB
    """An item of a larger size travels inline."""
    min_age_seconds: float = 600
    """An item used more recently than this is not evicted."""
    grace_seconds: float | None = None
    """How long a dead sender's leases last. By default, the minimum age."""
    chunk_bytes: int = 256 * 1024 - PAGE_HEADER_BYTES
    """LMDB stores items in pieces of this length. Whole pages less 16 bytes waste nothing."""
    spare_bytes: int | None = None
    """Room in the files beyond the capacity, for the index, the leases, reservations, and pages
    that are freed but not yet reusable. It bounds what one commit can store in a full cache.
    By default, a quarter of the capacity and two of the largest items, and at least 4 MiB."""
    evict_from: float = 0.5
    """The utilization at which the evictor starts."""
    max_duty_at: float = 1.0
    """The utilization at which the evictor takes its largest share of write-lock time."""
    max_duty: float = 0.1
    """That share."""
    batch_bytes: int = 4 * MIB
    """A round of the evictor ends once it has evicted this much."""
    checksums: bool = False
    """Store a CRC-32 with each item, and check it at each read."""
    arena_from_bytes: int = 256 * 1024
    """An item of this size or more is copied outside the write lock, and can be viewed in place."""

    def __post_init__(self) -> None:
        self._check("capacity_bytes", int, PAGE_BYTES, _MAX_BYTES)
        self._check("max_item_bytes", int, PAGE_BYTES, _MAX_BYTES)
        self._check("min_age_seconds", float, 0, _MAX_SECONDS)
        self._check("chunk_bytes", int, 4096 - PAGE_HEADER_BYTES, 64 * MIB)
        self._check("evict_from", float, 0, 1)
        self._check("max_duty_at", float, self.evict_from, 1)
        self._check("max_duty", float, 1e-6, 1)
        self._check("batch_bytes", int, 1, _MAX_BYTES)
        self._check("arena_from_bytes", int, 1, _MAX_BYTES)
        if type(self.checksums) is not bool:
            raise TypeError(f"checksums must be a bool, not {self.checksums!r}")
        if self.grace_seconds is not None:
            self._check("grace_seconds", float, 0, _MAX_SECONDS)
        if self.spare_bytes is not None:
            self._check("spare_bytes", int, MIB, _MAX_BYTES)

    def _check(self, name: str, kind: type, low: float, high: float) -> None:
        value = getattr(self, name)
        if type(value) not in (int, kind):
            wanted = "an int" if kind is int else "an int or a float"
            raise TypeError(f"{name} must be {wanted}, not {value!r}")
        if not low <= value <= high:
            raise ValueError(f"{name} must be from {low:,} to {high:,}, not {value:,}")

    @property
    def file_bytes(self) -> int:
        """The length of the data file and the arena, all allocated when the cache is created."""
        lengths = file_lengths(self, has_arena=True)
        return lengths.data + lengths.arena


class Lengths(NamedTuple):
    data: int
    usable: int
    """Of the data file. Commits leave the rest alone, since LMDB needs pages even to delete."""
    arena: int
    for_index: int
    """Of the usable part, what chunks leave to the index."""


def file_lengths(settings: Settings, *, has_arena: bool) -> Lengths:
    """The arena has the capacity. LMDB has an index for as many one-page items. They share the rest
    of the spare room, but the arena keeps enough to replace the largest item in a full cache."""
    capacity, spare = settings.capacity_bytes, _spare_bytes(settings)
    reserve = MIB + (capacity + spare) // 128
    usable, arena, index = capacity + spare, 0, 0
    if has_arena:
        in_hand = min(settings.max_item_bytes, capacity, spare)
        index, share = capacity // 6, max(spare - in_hand, in_hand)
        usable = max(index + MIB, min(share, 16 * MIB + capacity // 5))
        arena = capacity + max(spare - usable, in_hand)
        arena += -arena % mmap.PAGESIZE
    data = _whole_pages(usable + reserve)
    return Lengths(data, data - reserve, arena, index)


def item_size(settings: Settings, length: int) -> int:
    """What an item of this many encoded bytes counts against the capacity: its pages."""
    full, rest = divmod(length, settings.chunk_bytes)
    chunk_pages = -(-(settings.chunk_bytes + PAGE_HEADER_BYTES) // PAGE_BYTES)
    rest_pages = -(-(rest + PAGE_HEADER_BYTES + INDEX_BYTES) // PAGE_BYTES)
    return PAGE_BYTES * (full * chunk_pages + rest_pages)


def _spare_bytes(settings: Settings) -> int:
    largest = min(settings.max_item_bytes, settings.capacity_bytes)
    return settings.spare_bytes or max(4 * MIB, settings.capacity_bytes // 4 + 2 * largest)


def _whole_pages(length: int) -> int:
    return -(-length // PAGE_BYTES) * PAGE_BYTES
