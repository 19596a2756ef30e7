"""Looking at a cache as a whole, from one snapshot: its figures, and whether it is intact."""

import struct
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import lmdb
import msgspec

from cachelaw_impl.shared import layout, processes, space
from cachelaw_impl.shared.control import WRITER, WRITER_SINCE
from cachelaw_impl.shared.errors import DamagedError
from cachelaw_impl.shared.layout import Record, Totals
from cachelaw_impl.shared.locks import EVICTOR
from cachelaw_impl.shared.membership import Member
from cachelaw_impl.shared.settings import item_size
from cachelaw_impl.shared.snapshot import Snapshot


@dataclass(frozen=True, kw_only=True)
class Statistics:
    generation: int
    """How many resets there have been."""
    items: int
    live_bytes: int
    capacity_bytes: int
    leases: int
    """Leased commits that are neither released nor expired."""
    leased_bytes: int
    garbage_bytes: int
    """What resets have left to be deleted. It does not count against the capacity."""
    used_file_bytes: int
    """How far into the data file and the arena the cache has ever gone."""
    file_bytes: int
    admitted: int
    reused: int
    """Touches and offers that found their key stored."""
    evicted_by_commits: int
    evicted_by_evictor: int
    evictor_running: bool
    snapshot_pids: tuple[int, ...]
    """The process of each open snapshot, oldest first."""
    starved: bool
    """Whether the oldest snapshot has used up the free pages, so that commits answer inline."""
    writer_pid: int | None
    """The process that holds the write lock."""
    writer_seconds: float
    """For how long it has."""
    damaged: bool
    """Whether a call has met damage, so that nothing is stored and nothing is a hit."""


def statistics(member: Member) -> Statistics:
    store = member.store
    with closing(store.snapshot()) as snapshot:
        totals = snapshot.totals()
        used_arena_bytes = space.used_bytes(snapshot.tree, store.arena) if store.arena else 0
    writer, since_ns = store.control.words[WRITER], store.control.words[WRITER_SINCE]
    writing = writer != 0 and processes.is_alive(writer)
    return Statistics(
        generation=totals.generation,
        items=totals.stored_items - totals.garbage_items,
        live_bytes=totals.live_bytes,
        capacity_bytes=store.settings.capacity_bytes,
        leases=totals.leases,
        leased_bytes=totals.leased_bytes,
        garbage_bytes=totals.garbage_bytes,
        used_file_bytes=store.used_bytes() + used_arena_bytes,
        file_bytes=store.lengths.data + store.lengths.arena,
        admitted=totals.admitted,
        reused=totals.reused,
        evicted_by_commits=totals.evicted_by_commits,
        evicted_by_evictor=totals.evicted_by_evictor,
        evictor_running=member.locks.held_by_another(EVICTOR),
        starved=store.is_starved(),
        snapshot_pids=tuple(pid for _, pid in store.readers()),
        writer_pid=writer if writing else None,
        writer_seconds=(time.monotonic_ns() - since_ns) / 1e9 if writing else 0.0,
        damaged=store.is_condemned(),
    )


def problems(member: Member) -> list[str]:
    found = ["a call has met damage in it"] if member.store.is_condemned() else []
    try:
        with closing(member.store.snapshot(member.holder)) as snapshot:
            records = {key: layout.decode_record(v) for key, v in snapshot.scan(layout.ITEM)}
            found += _check_chunks(snapshot, records)
            found += _check_arena(snapshot, records, member.store.lengths.arena)
            found += _check_indexes(snapshot, records)
            found += _check_totals(snapshot.stored_totals(), records)
            settings = member.store.settings
            if any(r.size != item_size(settings, sum(r.parts)) for r in records.values()):
                found.append("an item's size does not match its length")
            if snapshot.stored_totals().stored_bytes > settings.capacity_bytes:
                found.append("the items exceed the capacity")
    except (lmdb.Error, msgspec.DecodeError, DamagedError, ArithmeticError, struct.error) as error:
        found.append(f"the data file cannot be read: {error}")
    return found


def _check_chunks(snapshot: Snapshot, records: dict[bytes, Record]) -> Iterator[str]:
    lengths = {key: len(chunk) for key, chunk in snapshot.scan(layout.CHUNK)}
    for address, record in records.items():
        found = [lengths.pop(key, 0) for key in layout.chunk_keys(record)]
        name = f"item {address[9:17].hex()}"
        is_whole = sum(found) == sum(record.parts) and set(found[:-1]) <= {record.chunk_bytes}
        if not (record.extents or is_whole):
            yield f"{name} lacks a chunk, or has one of the wrong length"
            continue
        key = snapshot.part(record, layout.KEY)
        if layout.address_of(layout.generation_of(address), key) != address:
            yield f"{name} is stored under another key than its own"
        for index, data in enumerate((layout.PAYLOAD_DATA, layout.METADATA_DATA)):
            tree = snapshot.part(record, data + 1)
            sums = record.checksums
            if sums and sums[index] != layout.checksum((snapshot.part(record, data), tree)):
                yield f"{name} does not match its checksum"
            try:
                msgspec.msgpack.decode(tree)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                yield f"{name} cannot be decoded"
    if lengths:
        yield f"{len(lengths):,} chunks belong to no item"


def _check_arena(snapshot: Snapshot, records: dict[bytes, Record], length: int) -> Iterator[str]:
    """The items and the free list cover it exactly."""
    ranges = [extent for record in records.values() for extent in record.extents]
    for key, value in snapshot.scan(layout.FREE):
        ranges.append((layout.FREE_RANGE.unpack(value)[0], layout.ONE.unpack(key)[1]))
    at = 0
    for start, stop in [*sorted(ranges), (length, length)]:
        if start > at:
            yield f"{start - at:,} bytes of the arena are neither free nor an item's"
        elif start < at:
            yield f"the arena's bytes from {start:,} are listed twice"
        at = max(at, stop)


def _check_indexes(snapshot: Snapshot, records: dict[bytes, Record]) -> Iterator[str]:
    order = {key: bytes(address) for key, address in snapshot.scan(layout.ORDER)}
    if order != {layout.order_key(a, r): a for a, r in records.items() if not r.leases}:
        yield "the order of eviction does not list exactly the unleased items"
    leases = [bytes(lease) for _, lease in snapshot.scan(layout.LEASE)]
    held = Counter(address for lease in leases for address in layout.addresses_in(lease))
    if held != {address: record.leases for address, record in records.items() if record.leases}:
        yield "the leases do not match the counts in the items"
    if len(leases) != snapshot.stored_totals().leases:
        yield f"there are {len(leases):,} leases, not {snapshot.stored_totals().leases:,}"


def _check_totals(totals: Totals, records: dict[bytes, Record]) -> Iterator[str]:
    old = [r for a, r in records.items() if layout.generation_of(a) != totals.generation]
    groups = {
        "stored": list(records.values()),
        "leased": [record for record in records.values() if record.leases],
        "garbage": [record for record in old if not record.leases],
    }
    for name, group in groups.items():
        counted = len(group), sum(record.size for record in group)
        recorded = getattr(totals, f"{name}_items"), getattr(totals, f"{name}_bytes")
        if counted != recorded:
            yield f"the {name} items and their bytes are {counted}, but recorded as {recorded}"
