"""A small world for the `shared` contract: what its actors may do, and which states are alike."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from cachelaw_spec.shared import (
    Abort,
    Begin,
    Commit,
    Crash,
    Evict,
    Item,
    Lookup,
    Offer,
    Read,
    Release,
    Reset,
    Stall,
    Tick,
    Touch,
)
from cachelaw_spec.shared.model import State
from cachelaw_spec.shared.operations import Operation, total
from cachelaw_spec.shared.transactions import Transaction

RECEIVER, REQUEST = "r", "x"


@dataclass(frozen=True, kw_only=True)
class World:
    """Senders, a receiver, the evictor, resets and time, the last three without limit.

    A sender fills its queue right after its `Begin`. That loses nothing, since a touch or an offer
    reads only the snapshot and changes only the queue.
    """

    senders: str = "pq"
    items: tuple[tuple[str, int], ...]
    """Keys with sizes. A size is also the value, so that one key can have two."""
    queue: int = 1
    leases: bool = True
    """A sender has one request at a time."""
    crashes: bool = True
    """A sender can die at any time, but with leases only while no other's are left over."""
    lingering: bool = False
    """Whether others go on while the receiver's snapshot is open."""
    blind: bool = True
    """Whether the profile's commit ignores how full the snapshot was."""

    def __str__(self) -> str:
        parts = {
            f"{len(self.senders)} sender{'s' * (len(self.senders) > 1)}": True,
            f"queues of {self.queue}": self.queue > 1,
            f"a {'slow ' * self.lingering}receiver": True,
            "leases": self.leases,
            "crashes": self.crashes,
            "evictor, resets": True,
        }
        items = " ".join(f"{key}:{size}" for key, size in self.items)
        return ", ".join(part for part, present in parts.items() if present) + f"; key:size {items}"

    def operations(self, state: State) -> Iterator[Operation]:
        for actor, transaction in state.transactions.items():
            if actor != RECEIVER and not transaction.queue:
                yield from self._entries(actor, transaction)
                return
        yield from self._receiver(state)
        if RECEIVER in state.transactions and not self.lingering:
            return
        for actor in self.senders:
            yield from self._sender(state, actor)
        yield from (Evict(), Tick(), Reset())

    def _entries(self, actor: str, transaction: Transaction) -> Iterator[Operation]:
        """A key that the snapshot has is touched, as a real sender would."""
        touches = {key: Touch(actor, key) for key, _ in self.items if transaction.find(key)}
        yield from touches.values()
        yield from (Offer(actor, key, size, size) for key, size in self.items if key not in touches)

    def _sender(self, state: State, actor: str) -> Iterator[Operation]:
        holders = {lease.holder for lease in state.leases}
        leasing, transaction = (actor, REQUEST) in holders, state.transactions.get(actor)
        if transaction is None:
            yield Begin(actor)
        else:
            if len(transaction.queue) < self.queue:
                yield from self._entries(actor, transaction)
            yield Commit(actor)
            if self.leases and not leasing:
                yield Commit(actor, REQUEST)
        if leasing:
            yield Release(actor, REQUEST)
        if self.crashes and (None not in holders if leasing else transaction):
            yield Crash(actor)
        elif transaction:
            yield Abort(actor)

    def _receiver(self, state: State) -> Iterator[Operation]:
        if (transaction := state.transactions.get(RECEIVER)) is None:
            yield Begin(RECEIVER)
            return
        references = {item.reference for item in transaction.snapshot | state.items}
        if self.lingering or not self.blind:
            references |= {(transaction.generation, key) for key, _ in self.items}
            yield Lookup(RECEIVER, self.items[0][0])
        yield from (Read(RECEIVER, key, generation) for generation, key in sorted(references))
        if self.lingering:
            yield Stall(RECEIVER)
        yield Abort(RECEIVER)

    def view(self, judged: State, model: State) -> Hashable:
        same = (judged.stored, judged.leases) == (model.stored, model.leases)
        return self._view(judged), None if same else self._view(model)

    def _view(self, state: State) -> Hashable:
        """Senders are alike, and generations matter only by their order. Of a sender's snapshot,
        once it can queue no more, the spec asks at most whether it was full."""
        reading = state.transactions.get(RECEIVER)
        used = {state.generation, *(item.generation for item, _ in state.stored)}
        if reading:
            used.update((reading.generation, *(item.generation for item in reading.snapshot)))
        rank = {generation: index for index, generation in enumerate(sorted(used))}

        def named(item: Item) -> tuple[int, str, int]:
            return rank.get(item.generation, -1), item.key, item.size

        def leased(holder: tuple[str, str] | None) -> Hashable:
            own = [lease for lease in state.leases if lease.holder == holder]
            return frozenset((rank[x.reference[0]], x.reference[1], *x[2:]) for x in own)

        def opened(transaction: Transaction | None) -> Hashable:
            if transaction is None:
                return None
            queue = tuple((named(q.item), q.touch) for q in transaction.queue)
            if len(queue) == self.queue:
                return queue, not self.blind and total(transaction.snapshot) < state.config.capacity
            return (
                queue,
                rank.get(transaction.generation),
                frozenset(map(named, transaction.snapshot)),
            )

        senders = [(opened(state.transactions.get(a)), leased((a, REQUEST))) for a in self.senders]
        return (
            frozenset((each, senders.count(each)) for each in senders),
            tuple((named(item), age) for item, age in state.stored),
            (rank[state.generation], leased(None), opened(reading), state.stalled_by),
        )
