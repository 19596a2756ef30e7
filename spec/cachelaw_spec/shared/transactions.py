"""A transaction: one snapshot to read, and a queue of hits and new items for its commit.

A sender must not hold the write lock while it processes an image. So it looks into a snapshot,
which may go out of date, and leaves every decision to the commit.
"""

from typing import NamedTuple

from cachelaw_spec.shared.operations import Item, Offer, Outcome, Touch


class Queued(NamedTuple):
    item: Item
    """What was offered, or for a touch what the snapshot has."""
    touch: bool


class Transaction(NamedTuple):
    generation: int
    snapshot: frozenset[Item]
    queue: tuple[Queued, ...] = ()

    def find(self, key: str, generation: int | None = None) -> Item | None:
        """The snapshot's item, by default of the transaction's own generation."""
        reference = self.generation if generation is None else generation, key
        return min((item for item in self.snapshot if item.reference == reference), default=None)

    def queuing(self, operation: Touch | Offer) -> "Transaction":
        item = self.find(operation.key)
        if isinstance(operation, Offer):
            item = Item(self.generation, operation.key, operation.value, operation.size)
        queued = [Queued(item, touch=isinstance(operation, Touch))] if item else []
        return self._replace(queue=(*self.queue, *queued))

    def kept(self, outcome: Outcome) -> list[Item]:
        """The queued items that the commit answered with a reference, under that reference."""
        return [
            Item(answer.generation, item.key, item.value, item.size)
            for (item, _), answer in zip(self.queue, outcome.answers, strict=False)
            if answer.generation is not None
        ]
