"""Two right pairs that are built unlike ours, and for each law a pair with one fault."""

from dataclasses import replace

from cachelaw import Adapter
from cachelaw_spec.media import DAMAGED, Outcome, Traits, key_of, label


class Mirror:
    """Two LRU dictionaries that see the same requests. A miss is reported and can be retried."""

    traits = Traits(notes=True, retries=True, rejects=False)

    def __init__(self, config):
        self.config, self.sender, self.receiver, self.requests = config, {}, {}, {}

    def charge(self, key):
        return self.config.size(key)

    def refresh(self, side, key):
        if key in side:
            side[key] = side.pop(key)

    def refresh_all(self, side, keys):
        for key in keys:
            self.refresh(side, key)

    def put(self, side, key, value):
        if self.charge(key) <= self.config.capacity:
            side.pop(key, None)
            side[key] = value
            while sum(map(self.charge, side)) > self.config.capacity:
                del side[next(iter(side))]

    def positions(self, items):
        return range(len(items))

    def send(self, operation):
        items, message, notes = operation.items, {}, {}
        self.refresh_all(self.sender, [items[at] for at in self.positions(items)])
        for at in self.positions(items):
            key = items[at]
            message[at] = None if key in self.sender else label(key, operation.request)
            notes[at] = message[at] or self.sender[key]
            if message[at]:
                self.put(self.sender, key, message[at])
            self.refresh(self.sender, key)
        self.requests[operation.request] = [(key, message[at]) for at, key in enumerate(items)]
        carried = frozenset(items[at] for at in message if message[at])
        notes = tuple(notes[at] for at in sorted(notes))
        return self.outcome(processed=carried, carried=carried, notes=notes)

    def take(self, key, payload):
        if payload:
            self.put(self.receiver, key, payload)
        self.refresh(self.receiver, key)
        return payload or self.receiver.get(key)

    def deliver(self, operation):
        message = self.requests[operation.request]
        self.refresh_all(self.receiver, [key for key, _ in message])
        found = self.requests[operation.request] = [(key, self.take(key, p)) for key, p in message]
        missed = frozenset(key for key, payload in found if payload is None)
        self.forget(missed)
        return self.outcome(missed=missed)

    def forget(self, keys):
        for key in keys:
            self.sender.pop(key, None)

    def run(self, operation):
        return self.outcome(payloads=(tuple(p for _, p in self.requests[operation.request]),))

    resume = run

    def finish(self, operation):
        return self.outcome()

    reject = finish

    def reset(self, operation):
        self.sender.clear()
        self.receiver.clear()
        return self.outcome()

    def outcome(self, **seen):
        return Outcome(stored=frozenset(self.receiver), **seen)


class SenderHitKeepsItsPlace(Mirror):
    """As in vLLM 0.8.4: the sender's test for a key is no use of it, but the receiver's get is."""

    traits = Traits(rejects=False)

    def refresh(self, side, key):
        if side is self.receiver:
            super().refresh(side, key)


class ChargesTheWrapper(Mirror):
    """As in vLLM 0.8.0: the size is that of the object around the tensors."""

    def charge(self, key):
        return 56 / 2**20


class EvictsItsOwnHit(Mirror):
    """As in vLLM 0.11: what a request hits is looked up first, and not protected."""

    def refresh_all(self, side, keys):
        self.hits = set(keys) & set(side)

    def put(self, side, key, value):
        assert side is self.receiver or key not in self.hits, "Expected a cached item"
        super().put(side, key, value)


class SendsByModality(Mirror):
    def positions(self, items):
        return sorted(range(len(items)), key=lambda at: self.config.modality(items[at]))


class OverlooksRejections(Mirror):
    traits = Traits(retries=True)


class LearnsNothingFromAMiss(OverlooksRejections):
    def forget(self, keys):
        pass


class ReceiverSurvivesAReset(Mirror):
    def take(self, key, payload):
        return super().take(key, self.receiver.get(key, payload))

    def reset(self, operation):
        self.sender.clear()
        return self.outcome()


class TakesClientKeys(Mirror):
    """Right too: what is sent replaces what is held."""

    traits = Traits(notes=True, retries=True, rejects=False, client_keys=True, counts=True)

    def send(self, operation):
        outcome, items = super().send(operation), operation.items
        hits = sum(payload is None for _, payload in self.requests[operation.request])
        return replace(outcome, lookups=len(items), hits=hits)


class PrefersWhatItHolds(Mirror):
    """As in vLLM 0.30.0: the receiver looks a key up before it looks at the message."""

    traits = Traits(retries=True, client_keys=True)

    def take(self, key, payload):
        return super().take(key, self.receiver.get(key, payload))


class KeepsTheNotesOfARejectedRequest(Mirror):
    traits = Traits(notes=True, retries=True, client_keys=True)


class CountsARepeatedItemOnce(TakesClientKeys):
    def send(self, operation):
        return replace(super().send(operation), lookups=len(set(operation.items)))


class CountsEveryLookupAsAHit(TakesClientKeys):
    def send(self, operation):
        return replace(super().send(operation), hits=len(operation.items))


class IsReallyFifo(Mirror):
    traits, profile = Traits(retries=True, rejects=False, modalities=False), "replayed-lru"

    def refresh(self, side, key):
        pass


class Slots:
    """One store, first in and first out. A request holds the numbered slots of its items."""

    traits = Traits(
        senders=2, receivers=2, shares=True, notes=True, reorders=True, resets_in_flight=True
    )

    def __init__(self, config):
        self.config, self.slots, self.index, self.requests, self.holds = config, {}, {}, {}, {}
        self.numbers = 0

    def used(self, slots):
        return sum(self.config.size(key_of(self.slots[slot])) for slot in slots)

    def room(self):
        return self.config.capacity

    def number(self):
        self.numbers += 1
        return self.numbers

    def store(self, payload):
        held = {slot for slots in self.holds.values() for slot in slots}
        limit = self.room() - self.config.size(key_of(payload))
        if self.used(held) > limit:
            return None
        while self.used(self.slots) > limit:
            self.evict(next(slot for slot in self.slots if slot not in held))
        slot = self.index[key_of(payload)] = self.number()
        self.slots[slot] = payload
        return slot

    def evict(self, victim):
        del self.slots[victim]
        self.index = {key: slot for key, slot in self.index.items() if slot != victim}

    def send(self, operation):
        found = {key: self.index[key] for key in operation.items if key in self.index}
        holds = self.holds[operation.request] = set(found.values())
        new = {key: label(key, operation.request) for key in operation.items if key not in found}
        for key, payload in new.items():
            if slot := self.store(payload):
                holds.add(slot)
            found[key] = slot or payload
        self.requests[operation.request] = [found[key] for key in operation.items]
        carried = frozenset(key for key in found if isinstance(found[key], str))
        notes = self.notes(operation.request)
        return self.outcome(processed=frozenset(new), carried=carried, notes=notes)

    def notes(self, request):
        return self.read(request)

    def read(self, request):
        return tuple(
            each if isinstance(each, str) else self.slots.get(each, DAMAGED)
            for each in self.requests[request]
        )

    def deliver(self, operation):
        return self.outcome()

    def run(self, operation):
        return self.outcome(payloads=(self.read(operation.request),) * self.config.receivers)

    def resume(self, operation):
        return self.run(operation)

    def finish(self, operation):
        self.holds.pop(operation.request, None)
        return self.outcome()

    def reject(self, operation):
        return Slots.finish(self, operation)

    def reset(self, operation):
        self.index.clear()
        return self.outcome()

    def outcome(self, **seen):
        return Outcome(stored=frozenset(map(key_of, self.slots.values())), **seen)


class KeepsACopyForEachSender(Slots):
    """Right too: the senders share the room, and none reads what another has stored."""

    traits = Traits(senders=2, notes=True)

    def __init__(self, config):
        super().__init__(config)
        self.indexes = {}

    def send(self, operation):
        known = self.indexes.get(operation.sender, {})
        self.index = {key: slot for key, slot in known.items() if slot in self.slots}
        outcome = super().send(operation)
        self.indexes[operation.sender] = self.index
        return outcome

    def reset(self, operation):
        self.indexes, self.slots = {}, {}
        return super().reset(operation)


class ForgetsOneSenderForAnother(KeepsACopyForEachSender):
    def send(self, operation):
        self.indexes = {operation.sender: self.indexes.get(operation.sender, {})}
        return super().send(operation)


class LetsGoAtTheFirstRead(Slots):
    def run(self, operation):
        self.holds.pop(operation.request, None)
        return super().run(operation)


class ReusesTheAddressOfAReadSlot(LetsGoAtTheFirstRead):
    def number(self):
        return next(number for number in range(1, 99) if number not in self.slots)


class HoldsAnAbortedRequest(LetsGoAtTheFirstRead):
    traits = Traits(resumes=False)

    def finish(self, operation):
        return self.outcome()


class HoldsARejectedRequest(Slots):
    def reject(self, operation):
        return self.outcome()


class NeverGetsBackTheLastVictimsRoom(Slots):
    """As vLLM 0.11.0's ring, whose start stays at the last object that it freed."""

    lost = 0

    def room(self):
        return self.config.capacity - self.lost

    def evict(self, victim):
        super().evict(victim)
        self.lost = 1

    def store(self, payload):
        slot = super().store(payload)
        if slot and self.used(self.slots) > self.room():
            self.evict(slot)
            return None
        return slot


class GivesNotesInTheOrderOfStoring(Slots):
    def notes(self, request):
        return tuple(sorted(self.read(request), key=lambda note: note.partition("@")[2]))


class SendersDoNotShare(Slots):
    def send(self, operation):
        if operation.sender:
            self.index.clear()
        return super().send(operation)


class AlwaysCarries(Slots):
    def outcome(self, **seen):
        carried = frozenset(self.index) if "carried" in seen else frozenset()
        return super().outcome(**seen | {"carried": carried})


WRONG = {
    LetsGoAtTheFirstRead: ("media.payload-is-meant", "damaged"),
    ReusesTheAddressOfAReadSlot: ("media.payload-is-meant", "of another item"),
    ReceiverSurvivesAReset: ("media.payload-is-meant", "from across a reset"),
    GivesNotesInTheOrderOfStoring: ("media.notes-are-meant", "of another item"),
    PrefersWhatItHolds: ("media.sent-payload-wins", "the held payload"),
    KeepsTheNotesOfARejectedRequest: (
        "media.payload-matches-notes",
        "other content, after a rejection",
    ),
    CountsARepeatedItemOnce: ("media.counts-are-exact", "lookups"),
    CountsEveryLookupAsAHit: ("media.counts-are-exact", "hits"),
    SenderHitKeepsItsPlace: ("media.omitted-payload-resolves", "missed"),
    ChargesTheWrapper: ("media.memory-is-bounded", "over the capacity"),
    NeverGetsBackTheLastVictimsRoom: ("media.idle-cache-admits", "not stored"),
    HoldsARejectedRequest: ("media.idle-cache-admits", "not stored, after a rejection"),
    HoldsAnAbortedRequest: ("media.idle-cache-admits", "not stored, after an abort"),
    SendersDoNotShare: ("media.repeat-is-reused", "processed again"),
    ForgetsOneSenderForAnother: ("media.repeat-is-reused", "processed again"),
    AlwaysCarries: ("media.repeat-is-reused", "carried again"),
    SendsByModality: ("media.orderly-request-resolves", "missed, after mixed modalities"),
    LearnsNothingFromAMiss: ("media.retry-succeeds", "missed again"),
    OverlooksRejections: ("media.rejection-is-harmless", "missed, after a rejection"),
    EvictsItsOwnHit: ("media.calls-succeed", "send raised AssertionError"),
    IsReallyFifo: ("media.follows-profile", None),
}


def adapter_for(cache_class):
    profile = getattr(cache_class, "profile", None)
    return Adapter("media", cache_class, traits=cache_class.traits, profile=profile)
