"""An adapter for `media`. Put your two caches in place of `Sender` and `Receiver`."""

from typing import Any

from cachelaw import Adapter
from cachelaw_impl.media import Processed, Receiver, Sender, Shipment
from cachelaw_spec import media


class MyMediaCaches:
    def __init__(self, config: media.Config) -> None:
        """A new, empty pair. There are thousands, so load anything slow at import."""
        self.config, self.sender, self.receiver = config, Sender(config.capacity), Receiver()
        self.shipments: dict[str, Shipment] = {}
        self.payloads: dict[str, tuple[str, ...]] = {}

    def send(self, op: media.Send) -> media.Outcome:
        """Prepare a request. A payload's label says which item and request it was made for."""
        processed: list[str] = []

        def process(keys: list[str]) -> list[Processed]:
            processed.extend(keys)
            return [Processed(media.label(key, op.request), self.config.size(key)) for key in keys]

        shipment = self.shipments[op.request] = self.sender.send(op.items, process)
        carried = frozenset(shipment.parcel.payloads)
        return self.outcome(processed=frozenset(processed), carried=carried)

    def reject(self, op: media.Reject) -> media.Outcome:
        """The request is turned down before it reaches the receiver."""
        self.sender.cancel(self.shipments.pop(op.request))
        return self.outcome()

    def deliver(self, op: media.Deliver) -> media.Outcome:
        shipment = self.shipments.pop(op.request)
        self.payloads[op.request] = tuple(self.receiver.receive(shipment.parcel))
        self.sender.delivered(shipment)
        return self.outcome()

    def run(self, op: media.Run | media.Resume) -> media.Outcome:
        """The labels of the payloads that each receiver gives its model."""
        return self.outcome(payloads=(self.payloads[op.request],))

    resume = run

    def finish(self, op: media.Finish) -> media.Outcome:
        del self.payloads[op.request]
        return self.outcome()

    def reset(self, op: media.Reset) -> media.Outcome:
        self.sender.reset()
        return self.outcome()

    def outcome(self, **seen: Any) -> media.Outcome:
        return media.Outcome(stored=frozenset(self.receiver), **seen)


# Declare traits one at a time. A finding that one of them would excuse names it.
adapter = Adapter("media", MyMediaCaches, traits=media.Traits(), engine="mine")
