"""The `media` contract on our mirrored pair, and on our shared cache with and without leases."""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.media_payloads import UNIT_BYTES, capacity_bytes, label_of, payload_of
from cachelaw_impl.media import Processed, Receiver, Sender, Shipment
from cachelaw_impl.shared import Inline, MissingError, Reference, Settings, SharedCache
from cachelaw_spec import media as spec
from cachelaw_spec.media import CONTRACT, Config, Outcome, Traits, label


class MirroredMedia:
    """The pair never looks into a payload, so a label serves as one."""

    def __init__(self, config: Config) -> None:
        self.config, self.sender, self.receiver = config, Sender(config.capacity), Receiver()
        self.shipments: dict[str, Shipment] = {}
        self.payloads: dict[str, tuple[str, ...]] = {}

    def send(self, operation: spec.Send) -> Outcome:
        processed: list[str] = []

        def process(keys: list[str]) -> list[Processed]:
            processed.extend(keys)
            labels = {key: label(key, operation.request) for key in keys}
            return [Processed(labels[key], self.config.size(key), labels[key]) for key in keys]

        shipment = self.shipments[operation.request] = self.sender.send(operation.items, process)
        carried, notes = frozenset(shipment.parcel.payloads), tuple(shipment.notes)
        return self.outcome(processed=frozenset(processed), carried=carried, notes=notes)

    def reject(self, operation: spec.Reject) -> Outcome:
        self.sender.cancel(self.shipments.pop(operation.request))
        return self.outcome()

    def deliver(self, operation: spec.Deliver) -> Outcome:
        shipment = self.shipments.pop(operation.request)
        self.payloads[operation.request] = tuple(self.receiver.receive(shipment.parcel))
        self.sender.delivered(shipment)
        return self.outcome()

    def run(self, operation: spec.Run | spec.Resume) -> Outcome:
        return self.outcome(payloads=(self.payloads[operation.request],))

    resume = run

    def finish(self, operation: spec.Finish) -> Outcome:
        del self.payloads[operation.request]
        return self.outcome()

    def reset(self, _operation: spec.Reset) -> Outcome:
        self.sender.reset()
        return self.outcome()

    def outcome(self, **seen: Any) -> Outcome:
        return Outcome(stored=frozenset(self.receiver), **seen)


def temporary_cache(config: Config) -> SharedCache:
    """With no minimum age, nothing but a lease protects an item."""
    settings = Settings(
        capacity_bytes=capacity_bytes(config),
        max_item_bytes=config.largest * UNIT_BYTES,
        min_age_seconds=0,
        spare_bytes=2**20 + 4 * capacity_bytes(config),
    )
    return SharedCache.temporary(settings, tempfile.gettempdir(), evictor=False)


def stored_in(cache: SharedCache) -> frozenset[str]:
    with cache.begin() as transaction:
        return frozenset(reference.key for reference in transaction.sizes())


class SharedMedia:
    """Each sender is a user of its own. Receivers only read, and share a third."""

    def __init__(self, config: Config, *, leases: bool) -> None:
        self.config, self.leases, self.cache = config, leases, temporary_cache(config)
        self.senders: dict[int, SharedCache] = {}
        self.requests: dict[str, tuple[SharedCache, list[Reference | Inline]]] = {}

    def send(self, operation: spec.Send) -> Outcome:
        if operation.sender not in self.senders:
            self.senders[operation.sender] = SharedCache(self.cache.directory, evictor=False)
        sender, processed, notes = self.senders[operation.sender], set(), []
        with sender.begin() as transaction:
            for key in operation.items:
                if key in transaction:
                    notes.append(transaction.metadata(key))
                    transaction.touch(key)
                else:
                    processed.add(key)
                    notes.append(made := label(key, operation.request))
                    transaction.offer(key, payload_of(made, self.config), made)
            items = transaction.commit(operation.request if self.leases else None)
        self.requests[operation.request] = sender, items
        carried = frozenset(item.key for item in items if isinstance(item, Inline))
        return self.outcome(processed=frozenset(processed), carried=carried, notes=tuple(notes))

    def deliver(self, _operation: spec.Deliver) -> Outcome:
        return self.outcome()

    def run(self, operation: spec.Run | spec.Resume) -> Outcome:
        _, items = self.requests[operation.request]
        payloads = tuple(self.read(items) for _ in range(self.config.receivers))
        pairs = (pair for labels in payloads for pair in zip(items, labels, strict=True))
        if missed := frozenset(item.key for item, found in pairs if not found):
            return replace(self.finish(spec.Finish(operation.request)), missed=missed)
        return self.outcome(payloads=payloads)

    resume = run

    def read(self, items: list[Reference | Inline]) -> tuple[str, ...]:
        labels = []
        with self.cache.begin() as transaction:
            for item in items:
                try:
                    payload = item.payload if isinstance(item, Inline) else transaction.get(item)
                    labels.append(label_of(payload, self.config))
                except MissingError:
                    labels.append("")
        return tuple(labels)

    def finish(self, operation: spec.Finish | spec.Reject) -> Outcome:
        sender, _ = self.requests.pop(operation.request)
        sender.release(operation.request)
        return self.outcome()

    reject = finish

    def reset(self, _operation: spec.Reset) -> Outcome:
        self.cache.reset()
        return self.outcome()

    def outcome(self, **seen: Any) -> Outcome:
        return Outcome(stored=stored_in(self.cache), **seen)

    def close(self) -> None:
        for user in (*self.senders.values(), self.cache):
            user.close()


SHARED_TRAITS = Traits(
    senders=2,
    receivers=2,
    shares=True,
    notes=True,
    reorders=True,
    resets_in_flight=True,
    client_keys=True,
)
_adapter = partial(Adapter, "media", version=version("cachelaw"))
ADAPTERS = [
    _adapter(
        MirroredMedia,
        subject="mirrored",
        traits=CONTRACT.profiles["directed-lru"].traits,
        profile="directed-lru",
    )
]
if sys.platform == "linux":
    ADAPTERS += [
        _adapter(partial(SharedMedia, leases=True), subject="lmdb", traits=SHARED_TRAITS),
        _adapter(
            partial(SharedMedia, leases=False),
            subject="lmdb-without-leases",
            traits=replace(SHARED_TRAITS, retries=True, client_keys=False),
        ),
    ]
