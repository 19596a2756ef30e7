"""What a policy's model has to say, and the step that every model shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

from cachelaw_spec.policy import operations as op
from cachelaw_spec.policy.model import Contents
from cachelaw_spec.policy.operations import Access, Operation, Outcome


class Entry(NamedTuple):
    key: str
    size: int = 1
    hits: int = 0
    rank: tuple[float, ...] = ()


Queue = tuple[Entry, ...]
"""The front, which has waited longest, comes first."""
Keys = frozenset[str]


def find(queue: Queue, key: str) -> Entry | None:
    return next((entry for entry in queue if entry.key == key), None)


def without(queue: Queue, key: str) -> Queue:
    return tuple(entry for entry in queue if entry.key != key)


def evictable(queue: Queue, protected: Keys) -> Queue:
    """Pinned and young keys are passed over where they stand."""
    return tuple(entry for entry in queue if entry.key not in protected)


def weight(queue: Queue) -> int:
    return sum(entry.size for entry in queue)


def trimmed(queue: Queue, limit: int) -> Queue:
    """Without as much of its front as it takes to weigh no more than the limit."""
    while queue and weight(queue) > limit:
        queue = queue[1:]
    return queue


def marked(queue: Queue, key: str, most: int) -> Queue:
    """With one more hit for a key, up to `most`, and nothing moved."""
    return tuple(e._replace(hits=min(e.hits + 1, most)) if e.key == key else e for e in queue)


@dataclass(frozen=True)
class Order(ABC):
    """The order in which a policy gives up its keys."""

    capacity: int

    @abstractmethod
    def insert(self, access: Access) -> Self: ...

    @abstractmethod
    def hit(self, access: Access) -> Self: ...

    @abstractmethod
    def remove(self, key: str) -> Self: ...

    @abstractmethod
    def evict(self, protected: Keys) -> tuple[Self, str]:
        """Give up a key that is not protected. There is one."""

    def see(self, access: Access) -> Self:
        """The first thing at every access, even one that is refused."""
        return self

    def expect(self, access: Access) -> Self:
        """Before room is made for a key."""
        return self

    def settle(self, protected: Keys) -> Self:
        """After a hit."""
        return self

    def unpin(self, key: str) -> Self:
        return self


class Model(NamedTuple):
    contents: Contents
    order: Order


def step(model: Model, operation: Operation) -> tuple[Model, Outcome]:
    """What a cache with this order answers. The order chooses victims, and nothing else."""
    before, order = model.contents.at(operation), model.order
    resident, value = before.resident, None
    hit = not isinstance(operation, op.Evict | op.Clear) and operation.key in resident
    match operation:
        case Access(key) if hit:
            order = order.see(operation).hit(operation).settle(before.protected)
            value = before.items[key].value
        case Access():
            order, resident = _miss(before, order.see(operation), operation)
        case op.Evict() if resident - before.protected:
            order, victim = order.evict(before.protected)
            resident, value = resident - {victim}, before.items[victim].value
        case op.Remove(key) if hit:
            order, resident = order.remove(key), resident - {key}
        case op.Unpin(key) if hit:
            order = order.unpin(key)
        case op.Touch(key) | op.Overwrite(key) if hit:
            order = order.see(Access(key)).hit(Access(key)).settle(before.protected)
        case op.Peek(key) if hit:
            value = before.items[key].value
        case op.Clear():
            order, resident = type(order)(order.capacity), frozenset()
    after = before.after(operation, resident)
    return Model(after, order), Outcome(hit=hit, resident=resident, used=after.used, value=value)


def _miss(before: Contents, order: Order, access: Access) -> tuple[Order, Keys]:
    """Evict, and then insert. A key that cannot fit evicts nothing."""
    if not before.could_fit(access.size):
        return order, before.resident
    order, kept = order.expect(access), before.resident
    while access.size + sum(before.items[key].size for key in kept) > order.capacity:
        order, victim = order.evict(before.protected)
        kept -= {victim}
    return order.insert(access), kept | {access.key}
