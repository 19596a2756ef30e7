"""Encoder caches with one fault each, and the law that is meant to catch it."""

from cachelaw import Adapter
from cachelaw_spec.encoder import Admission, Found, Freed, Space, Traits, Undone


class Plain:
    """Right, and slow. The dictionary's order is that of eviction."""

    traits = Traits(rolls_back=True, resets=True, reports_space=True)
    profile = "longest-idle"

    def __init__(self, config):
        self.capacity, self.requests = config.capacity_embeds, {}
        self.sizes, self.holds, self.new, self.freed = {}, {}, set(), set()

    def arrive(self, op):
        self.requests[op.request] = op.items
        return self.answer()

    def lookup(self, op):
        if hit := self.has(item := self.item(op)):
            self.holds[op.request, op.position] = item.key
        return self.answer(Found, hit=hit)

    def admit(self, op):
        before, needed = set(self.sizes), self.needed(op)
        if admitted := self.can_compute(op) and needed <= self.room():
            for key in self.victims():
                if needed > self.free():
                    self.delete(key)
        return self.answer(Admission, admitted=admitted, evicted=frozenset(before - {*self.sizes}))

    def allocate(self, op):
        item = self.item(op)
        self.sizes[item.key], self.holds[op.request, op.position] = item.size, item.key
        self.new.add((op.request, item.key))
        return self.answer()

    def release(self, op):
        return self.drop([(op.request, op.position)])

    def release_all(self, op):
        return self.drop([place for place in self.holds if place[0] == op.request])

    def rollback(self, op):
        keys = {key for request, key in self.new if request == op.request}
        if undone := not self.is_shared(op.request, keys):
            self.holds = {place: key for place, key in self.holds.items() if key not in keys}
            self.new = {pair for pair in self.new if pair[0] != op.request}
            for key in keys:
                self.undo(key)
        return self.answer(Undone, undone=undone)

    def end_step(self, op):
        keys, self.freed, self.new = self.to_report(), set(), set()
        return self.answer(Freed, keys=frozenset(keys))

    def reset(self, op):
        self.sizes, self.holds, self.freed = {}, {}, set()
        return self.answer()

    def item(self, op):
        return self.requests[op.request][op.position]

    def has(self, item):
        return self.sizes.get(item.key) == item.size

    def needed(self, op):
        return self.item(op).size + op.promised

    def can_compute(self, op):
        return op.compute_left is None or self.item(op).size <= op.compute_left

    def free(self):
        return self.capacity - sum(self.sizes.values())

    def room(self):
        return self.free() + sum(self.sizes[key] for key in self.victims())

    def victims(self):
        return [key for key in self.sizes if key not in self.holds.values()]

    def delete(self, key):
        del self.sizes[key]
        self.freed.add(key)

    def undo(self, key):
        self.delete(key)

    def drop(self, places):
        for place in places:
            if (key := self.holds.pop(place, None)) in self.sizes:
                self.sizes[key] = self.sizes.pop(key)
        return self.answer()

    def is_shared(self, request, keys):
        return any(place[0] != request and key in keys for place, key in self.holds.items())

    def to_report(self):
        return self.freed - {*self.sizes}

    def answer(self, kind=Space, **fields):
        return kind(free_embeds=self.free(), **fields)


class NewestFirst(Plain):
    """Right too, unless it claims the profile."""

    def victims(self):
        return super().victims()[::-1]


class SharesNothing(Plain):
    """Right too: each position has its own output, which goes when the position is released."""

    traits = Traits(reuses=False, rolls_back=True, resets=True, reports_space=True)
    profile = None

    def lookup(self, op):
        return self.answer(Found, hit=False)

    def allocate(self, op):
        self.holds[op.request, op.position] = self.item(op).key
        self.new.add((op.request, op.position))
        return self.answer()

    def rollback(self, op):
        places = {place for place in self.new if place[0] == op.request}
        self.new -= places
        self.drop(places)
        return self.answer(Undone, undone=True)

    def free(self):
        return self.capacity - sum(self.requests[name][at].size for name, at in self.holds)

    def drop(self, places):
        self.freed |= {self.holds.pop(place) for place in places if place in self.holds}
        return self.answer()

    def to_report(self):
        return self.freed - {*self.holds.values()}


class KeepsWhatItRollsBack(Plain):
    def undo(self, key):
        pass


class SurvivesAReset(Plain):
    def reset(self, op):
        self.holds = {}
        return self.answer()


class IgnoresSizes(Plain):
    def has(self, item):
        return item.key in self.sizes


class CountsRequestsAndNotPositions(Plain):
    def release(self, op):
        key = self.item(op).key
        return self.drop([p for p, k in self.holds.items() if p[0] == op.request and k == key])


class HoldsNothingOnAHit(Plain):
    def lookup(self, op):
        return self.answer(Found, hit=self.has(self.item(op)))


class ForgetsPromises(Plain):
    def needed(self, op):
        return self.item(op).size


class ComputesOneTooMany(Plain):
    def can_compute(self, op):
        return op.compute_left is None or self.item(op).size <= op.compute_left + 1


class CountsIdleRoomAsFree(Plain):
    def answer(self, kind=Space, **fields):
        return kind(free_embeds=self.room(), **fields)


class KeepsHoldOfTheFourthItem(Plain):
    def release_all(self, op):
        return self.drop([p for p in self.holds if p[0] == op.request and p[1] != 3])


class ReportsWhatIsIdle(Plain):
    def to_report(self):
        return super().to_report() | {*self.victims()}


class ReportsOneKeyAStep(Plain):
    def to_report(self):
        return sorted(super().to_report())[:1]


class ReportsWhatCameBack(Plain):
    def to_report(self):
        return self.freed


class AlwaysRollsBack(Plain):
    def is_shared(self, request, keys):
        return False


class TakesItsOwnRepeatForAnother(Plain):
    def is_shared(self, request, keys):
        return sum(key in keys for key in self.holds.values()) > len(keys)


class MissesWhatIsIdle(Plain):
    def has(self, item):
        return super().has(item) and item.key in self.holds.values()


class CountsEachHolder(Plain):
    def room(self):
        return self.capacity - sum(self.sizes[key] for key in self.holds.values())


class EvictsBeforeItDecides(Plain):
    def can_compute(self, op):
        for key in self.victims():
            if self.needed(op) > self.free():
                self.delete(key)
        return super().can_compute(op)


class CannotReleaseTwice(Plain):
    def release(self, op):
        del self.holds[op.request, op.position]
        return self.answer()


WRONG = {
    KeepsWhatItRollsBack: ("encoder.hit-is-sound", None),
    SurvivesAReset: ("encoder.hit-is-sound", None),
    IgnoresSizes: ("encoder.key-has-one-size", None),
    CountsRequestsAndNotPositions: ("encoder.held-is-kept", "a repeated item is evicted"),
    HoldsNothingOnAHit: ("encoder.held-is-kept", "a held entry is evicted"),
    ForgetsPromises: ("encoder.capacity-holds", None),
    ComputesOneTooMany: ("encoder.compute-budget-holds", None),
    CountsIdleRoomAsFree: ("encoder.space-is-conserved", "release gains room"),
    KeepsHoldOfTheFourthItem: ("encoder.nothing-leaks", None),
    ReportsWhatIsIdle: ("encoder.worker-has-entries", None),
    ReportsOneKeyAStep: ("encoder.worker-drops-the-rest", None),
    ReportsWhatCameBack: ("encoder.freed-is-absent", None),
    AlwaysRollsBack: ("encoder.rollback-spares-others", None),
    TakesItsOwnRepeatForAnother: ("encoder.rollback-succeeds", None),
    MissesWhatIsIdle: ("encoder.cached-is-found", None),
    CountsEachHolder: ("encoder.what-fits-is-admitted", None),
    EvictsBeforeItDecides: ("encoder.no-needless-eviction", "the item is refused"),
    CannotReleaseTwice: ("encoder.calls-succeed", "release raised KeyError"),
    NewestFirst: ("encoder.follows-profile", None),
}


def adapter_for(cache_class):
    return Adapter("encoder", cache_class, traits=cache_class.traits, profile=cache_class.profile)
