"""A mirror in which the sender makes every decision, and each message tells the receiver.

An entry is named by the label of its first payload. It is pinned while a message that names it is
on its way, and is omitted only once a message that carried it has arrived.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.media import operations as op
from cachelaw_spec.media.operations import Config, Outcome, key_of, label


class Message(NamedTuple):
    items: tuple[str, ...]
    entries: FrozenMap[str, str]
    """For each key that is or will be stored, its entry."""
    payloads: FrozenMap[str, str]
    drops: frozenset[str]


@dataclass(frozen=True)
class Pair:
    config: Config
    ledger: tuple[str, ...] = ()
    """The entries that take up room, the least recently used first."""
    arrived: FrozenMap[str, str] = field(default_factory=FrozenMap)
    """The notes of those that the receiver is known to have."""
    stale: frozenset[str] = frozenset()
    """Those from before a reset."""
    drops: frozenset[str] = frozenset()
    """Entries that have left the ledger. Every message lists them, until one has arrived."""
    messages: FrozenMap[str, Message] = field(default_factory=FrozenMap)
    receiver: FrozenMap[str, str] = field(default_factory=FrozenMap)
    requests: FrozenMap[str, tuple[str, ...]] = field(default_factory=FrozenMap)
    """The payloads of each delivered request."""

    @property
    def pinned(self) -> set[str]:
        return {entry for message in self.messages.values() for entry in message.entries.values()}

    def has_room(self, entries: set[str]) -> bool:
        return sum(self.config.size(key_of(entry)) for entry in entries) <= self.config.capacity


def step(pair: Pair, operation: op.Operation) -> tuple[Pair, Outcome]:
    """What the pair answers. Every outcome also says which keys the receiver then has."""
    outcome = Outcome(stored=frozenset())
    match operation:
        case op.Send():
            pair, outcome = _send(pair, operation, outcome)
        case op.Deliver(name):
            pair = _tidy(_deliver(pair, name))
        case op.Reject(name):
            pair = _tidy(replace(pair, messages=pair.messages.without([name])))
        case op.Finish(name):
            pair = replace(pair, requests=pair.requests.without([name]))
        case op.Reset():
            pair = _tidy(replace(pair, stale=frozenset(pair.ledger)))
        case _:
            outcome = replace(outcome, payloads=(pair.requests[operation.request],))
    return pair, replace(outcome, stored=frozenset(map(key_of, pair.receiver)))


def _send(pair: Pair, send: op.Send, outcome: Outcome) -> tuple[Pair, Outcome]:
    """Use the entries that exist, and then make room for the other items, each in prompt order."""
    keys = list(dict.fromkeys(send.items))
    current = {key_of(entry): entry for entry in pair.ledger if entry not in pair.stale}
    entries = {key: current[key] for key in keys if key in current}
    used = tuple(entries.values())
    pair = replace(pair, ledger=(*(entry for entry in pair.ledger if entry not in used), *used))
    payloads = {k: label(k, send.request) for k in keys if entries.get(k) not in pair.arrived}
    for key, new in payloads.items():
        kept = {*pair.pinned, *entries.values(), new}
        if key not in entries and pair.has_room(kept):
            pair, entries[key] = replace(pair, ledger=(*pair.ledger, new)), new
            while not pair.has_room(set(pair.ledger)):
                pair = _drop(pair, {next(entry for entry in pair.ledger if entry not in kept)})
    message = Message(send.items, FrozenMap(entries), FrozenMap(payloads), pair.drops)
    notes = tuple(payloads.get(key) or pair.arrived[entries[key]] for key in send.items)
    outcome = replace(outcome, processed=frozenset(payloads), carried=frozenset(payloads))
    messages = pair.messages.updated({send.request: message})
    return replace(pair, messages=messages), replace(outcome, notes=notes)


def _deliver(pair: Pair, name: str) -> Pair:
    """The receiver drops and stores what the message says, and then resolves its items."""
    items, entries, payloads, drops = pair.messages[name]
    stores = {entries[key]: payloads[key] for key in payloads if key in entries}
    receiver = pair.receiver.without(drops).updated(stores)
    resolved = tuple(payloads.get(key) or receiver[entries[key]] for key in items)
    return replace(
        pair,
        arrived=pair.arrived.updated(stores),
        drops=pair.drops - drops,
        messages=pair.messages.without([name]),
        receiver=receiver,
        requests=pair.requests.updated({name: resolved}),
    )


def _tidy(pair: Pair) -> Pair:
    """Give up the unpinned entries that are stale, or that no message is bringing any more."""
    useless = {entry for entry in pair.ledger if entry in pair.stale or entry not in pair.arrived}
    return _drop(pair, useless - pair.pinned)


def _drop(pair: Pair, entries: set[str]) -> Pair:
    """The sender forgets entries at once. The receiver hears of it with the next message."""
    return replace(
        pair,
        ledger=tuple(entry for entry in pair.ledger if entry not in entries),
        arrived=pair.arrived.without(entries),
        stale=pair.stale - entries,
        drops=pair.drops | entries,
    )
