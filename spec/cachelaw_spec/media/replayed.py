"""Two LRU caches that stay alike only because they replay the same requests, as vLLM's do."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.media import operations as op
from cachelaw_spec.media.operations import Config, Outcome, key_of, label

Message = tuple[tuple[str, str | None], ...]
"""Each item's key, with its payload unless that is omitted."""


class Lru(NamedTuple):
    config: Config
    labels: tuple[str, ...] = ()
    """The least recently used first."""

    def get(self, key: str) -> str | None:
        return next((each for each in self.labels if key_of(each) == key), None)

    def without(self, *keys: str) -> "Lru":
        return self._replace(labels=tuple(e for e in self.labels if key_of(e) not in keys))

    def put(self, new: str) -> "Lru":
        if not self.config.fits([key_of(new)]):
            return self
        labels = (*self.without(key_of(new)).labels, new)
        while not self.config.fits(map(key_of, labels)):
            labels = labels[1:]
        return self._replace(labels=labels)

    def touch(self, *keys: str) -> "Lru":
        for found in filter(None, map(self.get, keys)):
            self = self.put(found)
        return self


@dataclass(frozen=True)
class Pair:
    sender: Lru
    receiver: Lru
    messages: FrozenMap[str, Message] = field(default_factory=FrozenMap)
    plain: bool = True
    """No request so far was rejected, mixed modalities or was over the capacity. For those the
    model makes one of several right choices, or shows a fault."""


def start(config: Config) -> Pair:
    return Pair(Lru(config), Lru(config))


def step(pair: Pair, operation: op.Operation) -> tuple[Pair, Outcome]:
    """What the pair answers. Only an early rejection makes the sender forget a request's items."""
    outcome = Outcome(stored=frozenset())
    match operation:
        case op.Send():
            pair, outcome = _send(pair, operation, outcome)
        case op.Deliver(name):
            pair, outcome = _deliver(pair, name, outcome)
        case op.Reject(name, late):
            forgotten = [] if late else [key for key, _ in pair.messages[name]]
            sender, messages = pair.sender.without(*forgotten), pair.messages.without([name])
            pair = Pair(sender, pair.receiver, messages, plain=False)
        case op.Finish(name):
            pair = replace(pair, messages=pair.messages.without([name]))
        case op.Reset():
            pair = start(pair.sender.config)
        case _:
            payloads = tuple(str(payload) for _, payload in pair.messages[operation.request])
            outcome = replace(outcome, payloads=(payloads,))
    return pair, replace(outcome, stored=frozenset(map(key_of, pair.receiver.labels)))


def _send(pair: Pair, send: op.Send, outcome: Outcome) -> tuple[Pair, Outcome]:
    """The sender goes modality by modality."""
    config, items = pair.sender.config, send.items
    modalities = list(map(config.modality, items))
    positions = sorted(range(len(items)), key=lambda at: modalities.index(modalities[at]))
    sender = pair.sender.touch(*(items[at] for at in positions))
    notes, carried = [""] * len(items), {}
    for at in positions:
        if (known := sender.get(items[at])) is None:
            known = carried[at] = label(items[at], send.request)
        sender, notes[at] = sender.put(known), known
    message = tuple((key, carried.get(at)) for at, key in enumerate(items))
    plain = pair.plain and len(set(modalities)) == 1 and config.fits(items)
    keys = frozenset(items[at] for at in carried)
    outcome = replace(outcome, processed=keys, carried=keys, notes=tuple(notes))
    messages = pair.messages.updated({send.request: message})
    return Pair(sender, pair.receiver, messages, plain), outcome


def _deliver(pair: Pair, name: str, outcome: Outcome) -> tuple[Pair, Outcome]:
    """The receiver goes in the order of the prompt. The sender forgets what it missed."""
    receiver = pair.receiver.touch(*(key for key, _ in pair.messages[name]))
    resolved = []
    for key, carried in pair.messages[name]:
        if payload := carried or receiver.get(key):
            receiver = receiver.put(payload)
        resolved.append((key, payload))
    missed = frozenset(key for key, payload in resolved if payload is None)
    messages = pair.messages.updated({name: tuple(resolved)}).without([name] if missed else [])
    pair = Pair(pair.sender.without(*missed), receiver, messages, pair.plain)
    return pair, replace(outcome, missed=missed)
