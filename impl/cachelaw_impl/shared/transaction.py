"""What senders and receivers hold between `begin()` and its end."""

import ctypes
import threading
from functools import partial
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from cachelaw_impl.shared import codec, layout, tensors
from cachelaw_impl.shared.arena import MAX_VIEW_EXTENTS
from cachelaw_impl.shared.errors import DamagedError, MissingError
from cachelaw_impl.shared.layout import METADATA_DATA, PAYLOAD_DATA, Record
from cachelaw_impl.shared.membership import Member
from cachelaw_impl.shared.settings import item_size
from cachelaw_impl.shared.threads import working
from cachelaw_impl.shared.writer import Entry


class Reference(NamedTuple):
    """What a request carries in place of a payload. Any pair of these two values will do."""

    generation: int
    key: str


class Inline(NamedTuple):
    """An item that the cache does not hold, so that the request must carry its payload."""

    key: str
    payload: Any


class _Queued(msgspec.Struct, frozen=True):
    key: str
    entry: Entry
    payload: Any
    record: Record | None
    """For a touch, where the snapshot has the payload."""


class Transaction:
    """One snapshot of the cache, and a queue that `commit` applies. Made by `SharedCache.begin`.

    All reads see the snapshot, and not the queue. Leaving a `with` block drops what is uncommitted.
    """

    def __init__(self, member: Member) -> None:
        self._member, self._settings = member, member.store.settings
        self._snapshot = member.store.snapshot(member.holder)
        self._lock = threading.RLock()
        self._queue: list[_Queued] = []
        self._touched = self._is_committed = False
        self._deliveries: tensors.Deliveries | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        if not self._is_committed:
            self.abort()

    def __contains__(self, key: str) -> bool:
        """Whether the snapshot has the key. This is not a use of it."""
        with working(), self._lock:
            try:
                generation = self._snapshot.generation
                found = self._look_up(layout.address_of(generation, layout.key_bytes(key)))
            except DamagedError:
                return False
            # After damage, a hit might be a payload that can be neither kept nor copied out.
            return found is not None and not self._member.store.is_condemned()

    def metadata(self, key: str) -> Any:
        """What was stored beside the key's payload. This is not a use of it."""
        with working(), self._lock:
            return self._read(self._find((self._snapshot.generation, key)), METADATA_DATA)

    def touch(self, key: str) -> None:
        """Queue a use of a key that the snapshot has. If evicted meanwhile, it is restored."""
        with working(), self._lock:
            record = self._find((self._snapshot.generation, key))
            address = layout.address_of(self._snapshot.generation, layout.key_bytes(key))
            stored = partial(self._snapshot.pieces, record, 0, sum(record.parts))
            entry = Entry(address, record.parts, record.size, record.checksums, stored=stored)
            self._queue.append(_Queued(key, entry, None, record))
            self._touched = True

    def offer(self, key: str, payload: Any, metadata: Any = None) -> None:
        """Queue an item. Its tensors and arrays must not change until the commit returns.

        One that cannot be stored exactly raises TypeError or ValueError, and is not queued.
        """
        entry = self._serialize(layout.key_bytes(key), payload, metadata)
        with working(), self._lock:
            self._snapshot.require_open()
            self._queue.append(_Queued(key, entry, payload, None))

    def commit(self, lease: str | None = None) -> list[Reference | Inline]:
        """Apply the queue atomically, end the transaction, and answer each touch and offer in turn.

        With `lease`, a request's name, the references resolve until `SharedCache.release(lease)`.
        """
        if lease is not None and not isinstance(lease, str):
            raise TypeError(f"a lease is named by a str, not {type(lease).__name__}")
        with working(), self._lock:
            self._snapshot.require_open()
            try:
                pairs = zip(self._queue, self._apply(lease), strict=True)
                answers = [self._answer(queued, kept) for queued, kept in pairs]
            finally:
                self._snapshot.close()
                self._queue = []
        if self._deliveries:
            self._deliveries.wait()
        self._is_committed = True
        return answers

    def abort(self) -> None:
        """End the transaction, if it has not ended, and drop its queue."""
        with working(), self._lock:
            self._snapshot.close()
            self._queue = []
        if self._deliveries:
            self._deliveries.wait()

    def get(self, reference: Reference, *, into: Any = None, device: Any = None) -> Any:
        """The payload, which stays valid after the transaction. Raises MissingError.

        `into` is a writable buffer, array or CPU tensor of at least `nbytes(reference)` bytes, and
        the tensors and arrays returned are views of it. With `device`, tensors are delivered there.
        A CUDA tensor is ready for the current stream at once, and for any after the transaction.
        """
        if into is not None and device is not None:
            raise ValueError("pass `into` or `device`, not both")
        device = None if device is None else tensors.as_device(device)
        with working(), self._lock:
            record = self._find(reference)
            length = record.parts[PAYLOAD_DATA]
            if device is not None:
                self._deliveries = self._deliveries or tensors.Deliveries()
                with self._deliveries.staging(length, device) as target:
                    return self._read(record, PAYLOAD_DATA, target, device)
            return self._read(record, PAYLOAD_DATA, None if into is None else _target(into, length))

    def view(self, reference: Reference) -> Any:
        """The payload, with tensors and arrays that look into the arena. Raises MissingError.

        They are valid for as long as anything refers to them, whatever becomes of the transaction,
        the item or the cache. Until then the item's pages are not reused, so drop them soon. A
        write to one changes only that view. An item that is not in the arena is copied.
        """
        with working(), self._lock:
            record = self._find(reference)
            if not (record.parts[PAYLOAD_DATA] and 0 < len(record.extents) <= MAX_VIEW_EXTENTS):
                return self._read(record, PAYLOAD_DATA)
            try:
                data, tree = self._snapshot.view(record)
            except DamagedError as error:
                self._member.store.condemn(error)
                raise
            return codec.decode(tree, data)

    def nbytes(self, reference: Reference) -> int:
        """The length of the buffer that `get` needs."""
        with working(), self._lock:
            return self._find(reference).parts[PAYLOAD_DATA]

    def sizes(self) -> dict[Reference, int]:
        """Every live item, and what it counts against the capacity."""
        sizes = {}
        with working(), self._lock:
            self._snapshot.require_readable()
            for address, _ in self._snapshot.scan(layout.ITEM):
                if record := self._snapshot.find(address):
                    key = self._snapshot.part(record, layout.KEY).decode("utf-8", "surrogatepass")
                    sizes[Reference(layout.generation_of(address), key)] = record.size
        return sizes

    def _look_up(self, address: bytes) -> Record | None:
        try:
            self._snapshot.require_readable()
            return self._snapshot.find(address)
        except DamagedError as error:
            self._member.store.condemn(error)
            raise

    def _find(self, reference: tuple[int, str]) -> Record:
        is_pair = isinstance(reference, (tuple, list)) and len(reference) == 2
        generation, key = reference if is_pair else (-1, "")
        if not (isinstance(generation, int) and 0 <= generation < 2**63):
            raise TypeError(f"a reference is a generation and a key, not {reference!r:.80}")
        record = self._look_up(layout.address_of(generation, layout.key_bytes(key)))
        if record is None:
            if generation == (current := self._snapshot.generation):
                why = "it was evicted, or not yet committed when this transaction began"
            else:
                why = f"it is of generation {generation}, and this transaction of {current}"
            raise MissingError(f"the cache has no {key!r:.80}: {why}")
        return record

    def _read(
        self, record: Record, data_part: int, target: memoryview | None = None, device: Any = None
    ) -> Any:
        if target is None:
            target = np.empty(record.parts[data_part], np.uint8).data
        try:
            tree = self._snapshot.read(record, data_part, target)
        except DamagedError as error:
            self._member.store.condemn(error)
            raise
        return codec.decode(tree, target, device)

    def _serialize(self, key: bytes, payload: Any, metadata: Any) -> Entry:
        settings, address = self._settings, layout.address_of(self._snapshot.generation, key)
        try:
            body = codec.encode(payload, "payload", settings.max_item_bytes)
            notes = codec.encode(metadata, "metadata", settings.max_item_bytes)
        except codec.TooLargeError:
            return Entry(address)
        parts = body.data_bytes, len(body.tree), notes.data_bytes, len(notes.tree), len(key)
        if (size := item_size(settings, sum(parts))) > settings.max_item_bytes:
            return Entry(address)
        pieces = [*body.data, memoryview(body.tree), *notes.data, memoryview(notes.tree + key)]
        sums = (_checksum(body), _checksum(notes)) if settings.checksums else None
        return Entry(address, parts, size, sums, pieces)

    def _apply(self, request: str | None) -> list[bool]:
        member, generation = self._member, self._snapshot.generation
        if not self._touched:
            self._snapshot.close()  # It would only keep pages from being reused.
        if not self._queue:
            return []
        lease = None if request is None else lambda: member.new_lease(request)
        entries = [queued.entry for queued in self._queue]
        return member.store.commit(member.clock, generation, entries, lease)

    def _answer(self, queued: _Queued, kept: bool) -> Reference | Inline:
        if kept:
            return Reference(self._snapshot.generation, queued.key)
        if queued.record:
            self._snapshot.require_readable()
            return Inline(queued.key, self._read(queued.record, PAYLOAD_DATA))
        return Inline(queued.key, queued.payload)


def _checksum(encoded: codec.Encoded) -> int:
    return layout.checksum([*encoded.data, encoded.tree])


def _target(into: Any, length: int) -> memoryview:
    if tensors.is_tensor(into):
        if not (into.is_cpu and into.is_contiguous()):
            raise ValueError("`into` must be contiguous and on the CPU")
        into = tensors.raw(into, into.nbytes) if into.nbytes else bytearray()
    try:
        view = memoryview(into)
    except TypeError:
        raise TypeError(f"`into` must be a buffer, not {type(into).__name__}") from None
    if isinstance(into, np.ndarray) and into.dtype.hasobject:
        raise TypeError("`into` must not be an array of objects")
    if view.readonly or not view.c_contiguous:
        raise ValueError("`into` must be writable and contiguous")
    if view.nbytes < length:
        raise ValueError(f"`into` has {view.nbytes:,} bytes, and the item needs {length:,}")
    if not length:
        return memoryview(bytearray())
    view = view.cast("B")[:length]
    if ctypes.addressof(ctypes.c_char.from_buffer(view)) % 16:
        raise ValueError("`into` must start at a multiple of 16 bytes, as tensors need")
    return view
