"""Writing: every decision that is made under the write lock."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import msgspec

from cachelaw_impl.shared import layout, space
from cachelaw_impl.shared.control import GENERATION, MAX_LEASES, RELEASES, Control
from cachelaw_impl.shared.layout import ONE, TWO, Checksums, Extents, LeaseId, Record, Tree
from cachelaw_impl.shared.settings import INDEX_BYTES, PAGE_BYTES, Lengths, Settings
from cachelaw_impl.shared.space import Space

NewLease = Callable[[], LeaseId]


class Entry(msgspec.Struct):
    """An item that a commit should keep."""

    address: bytes
    parts: tuple[int, int, int, int, int] = (0, 0, 0, 0, 0)
    size: int = 0
    """0 if the item is over the size limit."""
    checksums: Checksums = None
    pieces: Sequence[memoryview] = ()
    """An offer's five parts, end to end."""
    stored: Callable[[], Sequence[memoryview]] | None = None
    """Gives those of a touch, which are needed only to restore it."""
    reserved: Extents = ()
    """Where in the arena it has been copied already."""


def cut(pieces: Iterable[memoryview], chunk_bytes: int) -> list[memoryview]:
    """The same bytes in chunks of one length. Only a chunk that spans pieces is a copy."""
    chunks: list[memoryview] = []
    partial: list[memoryview] = []
    lacking = 0
    for piece in pieces:
        length, start = len(piece), lacking
        if partial:
            partial.append(piece[:lacking])
            if length < lacking:
                lacking -= length
                continue
            chunks.append(memoryview(b"".join(partial)))
        while (end := start + chunk_bytes) <= length:
            chunks.append(piece[start:end])
            start = end
        partial, lacking = ([piece[start:]], end - length) if start < length else ([], 0)
    if partial:
        chunks.append(memoryview(b"".join(partial)))
    return chunks


class Writer:
    """One write transaction. It starts by catching up with the control file."""

    def __init__(
        self,
        tree: Tree,
        settings: Settings,
        control: Control,
        space: Space | None,
        chunk_bytes: int,
        now_ns: int,
    ) -> None:
        self._tree, self._settings, self._space = tree, settings, space
        self._chunk_bytes, self.changed = chunk_bytes, False
        self.totals = totals = layout.decode_totals(tree.get(layout.TOTALS, b""))
        totals.now_ns = max(totals.now_ns, now_ns)
        if totals.generation != (generation := control.words[GENERATION]):
            totals.enter(generation)
        if totals.releases != (releases := control.words[RELEASES]):
            for lease in control.releases(totals.releases, releases):
                self._end_lease(TWO.pack(layout.LEASE, *lease))
            totals.releases = releases

    def finish(self) -> None:
        self._tree.put(layout.TOTALS, layout.encode(self.totals))
        self._tree.commit()

    def _budget(self, lengths: Lengths) -> int:
        """How far the tree may grow. One that filled the file could never shrink again.

        So it stays out of the reserve, and leaves room for a write that copies the whole index,
        as one that ends many leases or evicts many items does.
        """
        pages = self._tree.stat()
        used = PAGE_BYTES * (pages["branch_pages"] + pages["leaf_pages"] + pages["overflow_pages"])
        index = INDEX_BYTES * self.totals.stored_items + self.totals.lease_bytes
        return min(lengths.usable, lengths.data - index) - used

    def commit(
        self, generation: int, entries: Sequence[Entry], lease: NewLease | None, lengths: Lengths
    ) -> list[bool]:
        """Keep what can be kept, and say which.

        Victims add nothing to the tree's budget, since this transaction cannot reuse their pages.
        """
        totals, budget = self.totals, self._budget(lengths)
        if generation != totals.generation:
            return [False] * len(entries)
        if lease:
            budget -= 2 * layout.lease_bytes(len(entries))
            if budget < 0 or totals.leases >= MAX_LEASES:
                return [False] * len(entries)
        kept: list[bool] = []
        leased: dict[bytes, None] = {}
        for entry in entries:
            record = None
            if (stored := self._tree.get(entry.address)) is not None:
                record = layout.decode_record(stored)
                totals.reused += 1
                if not record.leases:
                    self._tree.delete(layout.order_key(entry.address, record))
            elif entry.size and budget > 0:
                extents = self._place(entry, budget, lengths)
                if extents is not None and self._make_room(entry.size, entries):
                    record = self._store(entry, extents)
                    budget -= 2 * INDEX_BYTES + (0 if extents else entry.size)
            if record:
                if lease and entry.address not in leased:
                    leased[entry.address] = None
                    self._add_lease(record)
                self._use(entry.address, record)
            kept.append(record is not None)
        if lease and leased:
            self._tree.put(TWO.pack(layout.LEASE, *lease()), b"".join(leased))
            totals.leases += 1
            totals.lease_bytes += layout.lease_bytes(len(leased))
        return kept

    def evict(self) -> int:
        """Delete a batch of garbage, and evict a batch of live items. Returns how many of both."""
        settings, totals = self._settings, self.totals
        start = round(settings.evict_from * settings.capacity_bytes)
        garbage = self._oldest(min(settings.batch_bytes, totals.garbage_bytes))
        excess = min(settings.batch_bytes, totals.live_bytes - start + 1)
        victims = self._oldest(excess, from_generation=totals.generation)
        for address, record in garbage + victims:
            self._delete(address, record)
        totals.evicted_by_evictor += len(victims)
        return len(garbage) + len(victims)

    def expire(self, is_alive: Callable[[int], bool]) -> None:
        """Note the holders that have died, and end the leases of those whose grace is over."""
        settings, now = self._settings, self.totals.now_ns
        grace = settings.grace_seconds
        grace_ns = round(1e9 * (settings.min_age_seconds if grace is None else grace))
        for holder in self._holders():
            key = ONE.pack(layout.DEAD, holder)
            if self._tree.get(key) is None and not is_alive(holder):
                self._tree.put(key, now.to_bytes(8))
                self.changed = True
        for key, noticed in list(self._scan(layout.DEAD)):
            if now - int.from_bytes(noticed) >= grace_ns:
                for lease, _ in list(self._scan(layout.LEASE + key[1:])):
                    self._end_lease(lease)
                self._tree.delete(key)
                self.changed = True

    def _holders(self) -> list[int]:
        holders: list[int] = []
        with self._tree.cursor() as cursor:
            start = layout.LEASE
            while cursor.set_range(start) and cursor.key().startswith(layout.LEASE):
                holders.append(TWO.unpack(cursor.key())[1])
                start = ONE.pack(layout.LEASE, holders[-1] + 1)
        return holders

    def _scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        with self._tree.cursor() as cursor:
            more = cursor.set_range(start or prefix)
            while more and cursor.key().startswith(prefix):
                yield cursor.item()
                more = cursor.next()

    def _oldest(
        self, wanted_bytes: int, spared: Collection[bytes] = (), from_generation: int = 0
    ) -> list[tuple[bytes, Record]]:
        """Eligible items, least recently used first, until they add up or run out."""
        found: list[tuple[bytes, Record]] = []
        if wanted_bytes <= 0:
            return found
        latest = self.totals.now_ns - round(1e9 * self._settings.min_age_seconds)
        for _, address in self._scan(layout.ORDER, ONE.pack(layout.ORDER, from_generation)):
            record = layout.decode_record(self._tree.get(address, b""))
            if record.used_at_ns > latest and not self._is_old(address):
                break
            if address not in spared:
                found.append((address, record))
                if (wanted_bytes := wanted_bytes - record.size) <= 0:
                    break
        return found

    def _is_old(self, address: bytes) -> bool:
        return layout.generation_of(address) != self.totals.generation

    def _make_room(self, size: int, spared: Sequence[Entry]) -> bool:
        """Evict just enough, or nothing if that cannot be done."""
        if size > self._settings.capacity_bytes - self.totals.leased_bytes:
            return False
        excess = self.totals.stored_bytes + size - self._settings.capacity_bytes
        if excess > 0:
            victims = self._oldest(excess, {entry.address for entry in spared})
            if sum(record.size for _, record in victims) < excess:
                return False
            for address, record in victims:
                self._delete(address, record)
                self.totals.evicted_by_commits += not self._is_old(address)
        return True

    def _place(self, entry: Entry, budget: int, lengths: Lengths) -> Extents | None:
        """Extents of the arena, none for chunks in the tree, or None if neither has the pages.

        Large items prefer the arena and small ones the tree, but each makes do with the other.
        The tree is crowded from a quarter on, since each write needs free pages in it.
        """
        if entry.reserved:
            return entry.reserved
        left = budget - entry.size
        is_crowded = left < lengths.for_index or left < 3 * lengths.usable // 4
        tries = is_crowded or entry.size >= self._settings.arena_from_bytes
        if tries and self._space and (extents := self._space.find(self._tree, sum(entry.parts))):
            return extents
        return () if left >= lengths.for_index else None

    def _store(self, entry: Entry, extents: Extents) -> Record:
        totals, chunk_bytes = self.totals, self._chunk_bytes
        record = Record(totals.next_chunk, chunk_bytes, entry.parts, entry.size, entry.checksums)
        pieces = entry.stored() if entry.stored else entry.pieces
        if self._space and extents:
            if not entry.reserved:
                self._space.arena.file.require_ours()
                self._space.arena.write(extents, pieces)
            space.take(self._tree, extents)
            record.extents = extents
        else:
            for number, chunk in enumerate(cut(pieces, chunk_bytes), totals.next_chunk):
                self._tree.put(layout.chunk_key(number), chunk, append=True)
                totals.next_chunk = number + 1
        totals.stored_items += 1
        totals.stored_bytes += entry.size
        totals.admitted += 1
        return record

    def _use(self, address: bytes, record: Record) -> None:
        record.use, record.used_at_ns = self.totals.next_use, self.totals.now_ns
        self.totals.next_use += 1
        self._save(address, record)

    def _save(self, address: bytes, record: Record) -> None:
        # Leased items stay out of the order, so that no search for victims has to pass them.
        self._tree.put(address, layout.encode(record))
        if not record.leases:
            self._tree.put(layout.order_key(address, record), address)
        self.changed = True

    def _delete(self, address: bytes, record: Record) -> None:
        delete, totals = self._tree.delete, self.totals
        for key in (address, layout.order_key(address, record), *layout.chunk_keys(record)):
            delete(key)
        space.give_back(self._tree, record.extents, self._tree.id())
        totals.stored_items -= 1
        totals.stored_bytes -= record.size
        if self._is_old(address):
            totals.garbage_items -= 1
            totals.garbage_bytes -= record.size
        self.changed = True

    def _add_lease(self, record: Record) -> None:
        if not record.leases:
            self.totals.leased_items += 1
            self.totals.leased_bytes += record.size
        record.leases += 1

    def _end_lease(self, key: bytes) -> None:
        if (addresses := self._tree.pop(key)) is None:
            return
        self.totals.leases -= 1
        self.totals.lease_bytes -= layout.lease_bytes(len(addresses) // layout.ADDRESS_BYTES)
        for address in layout.addresses_in(addresses):
            record = layout.decode_record(self._tree.get(address, b""))
            record.leases -= 1
            if not record.leases:
                self.totals.unlease(address, record)
            self._save(address, record)
