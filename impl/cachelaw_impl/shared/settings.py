"""What is fixed when a cache is created, and the sizes that follow from it."""

import mmap
from dataclasses import dataclass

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
    """Items are stored in pieces of this length. Whole pages less 16 bytes waste nothing."""
    spare_bytes: int | None = None
    """Room in the file beyond the capacity, for the index, the leases, and pages that are freed
    but not yet reusable. What is left is the most that one commit can store in a full cache.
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

    def __post_init__(self) -> None:
        self._check("capacity_bytes", int, PAGE_BYTES, _MAX_BYTES)
        self._check("max_item_bytes", int, PAGE_BYTES, _MAX_BYTES)
        self._check("min_age_seconds", float, 0, _MAX_SECONDS)
        self._check("chunk_bytes", int, 4096 - PAGE_HEADER_BYTES, 64 * MIB)
        self._check("evict_from", float, 0, 1)
        self._check("max_duty_at", float, self.evict_from, 1)
        self._check("max_duty", float, 1e-6, 1)
        self._check("batch_bytes", int, 1, _MAX_BYTES)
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
        """The length of the data file, all of which is allocated when the cache is created."""
        usable = self.capacity_bytes + _spare_bytes(self)
        return _whole_pages(usable + reserve_bytes(self))


def reserve_bytes(settings: Settings) -> int:
    """The free pages that commits leave alone, since LMDB needs some even to delete."""
    return MIB + (settings.capacity_bytes + _spare_bytes(settings)) // 128


def item_size(settings: Settings, length: int) -> int:
    """What an item of this many encoded bytes counts against the capacity: its pages."""
    full, rest = divmod(length, settings.chunk_bytes)
    chunk = _whole_pages(settings.chunk_bytes + PAGE_HEADER_BYTES)
    return full * chunk + _whole_pages(rest + PAGE_HEADER_BYTES + INDEX_BYTES)


def _spare_bytes(settings: Settings) -> int:
    largest = min(settings.max_item_bytes, settings.capacity_bytes)
    return settings.spare_bytes or max(4 * MIB, settings.capacity_bytes // 4 + 2 * largest)


def _whole_pages(length: int) -> int:
    return -(-length // PAGE_BYTES) * PAGE_BYTES
