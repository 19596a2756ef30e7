"""Shared caches with one fault each, and the law that is meant to catch it.

`Toy` is right, and shares no code with the spec or with our cache.
"""

from dataclasses import replace

from cachelaw import Adapter
from cachelaw_spec.shared import TORN, Answer, Item, Outcome, Traits


class Toy:
    def __init__(self, config):
        self.config, self.now, self.generation = config, 0, 0
        self.items, self.used_at = {}, {}  # By reference. `used_at` is in order of use.
        self.leases, self.noticed, self.deaths = (
            [],
            {},
            0,
        )  # A lease is [holder, request, reference].
        self.open, self.orphans = {}, 0

    def begin(self, op):
        self.open[op.actor] = self.generation, dict(self.items), []
        return self.outcome()

    def lookup(self, op):
        return self.found(op.actor, (self.open[op.actor][0], op.key))

    def read(self, op):
        return self.found(op.actor, (op.generation, op.key))

    def found(self, actor, reference):
        item = self.open[actor][1].get(reference)
        return self.outcome(value=item and item.value)

    def touch(self, op):
        generation, snapshot, queue = self.open[op.actor]
        queue.append(snapshot[generation, op.key])
        return self.outcome()

    def offer(self, op):
        generation, _, queue = self.open[op.actor]
        queue.append(Item(generation, op.key, op.value, op.size))
        return self.outcome()

    def abort(self, op):
        del self.open[op.actor]
        return self.outcome()

    def commit(self, op):
        _, self.snapshot, queue = self.open.pop(op.actor)
        self.named = {item.reference for item in queue}
        return self.outcome(answers=tuple(self.decide(op, item) for item in queue))

    def decide(self, op, item):
        if item.generation != self.generation or not self.admit(item):
            return Answer(inline=item.value)
        self.use(item.reference)
        if op.request is not None:
            self.leases.append([op.actor, op.request, item.reference])
        return Answer(generation=item.generation)

    def admit(self, item):
        if item.reference not in self.items:
            if item.size > self.config.max_item or not self.make_room(item.size):
                return False
            self.items[item.reference] = item
        return True

    def use(self, reference):
        self.used_at.pop(reference, None)
        self.used_at[reference] = self.now

    def used(self):
        return sum(item.size for item in self.items.values())

    def make_room(self, size):
        line = [reference for reference in self.line() if reference not in self.named]
        if self.used() - sum(self.items[r].size for r in line) + size > self.config.capacity:
            return False
        while self.used() + size > self.config.capacity:
            self.remove(line.pop(0))
        return True

    def line(self):
        return [r for r in self.used_at if self.is_of_age(r) and not self.is_leased(r)]

    def is_of_age(self, reference):
        return self.now - self.used_at[reference] >= self.config.min_age

    def is_leased(self, reference):
        return any(lease[2] == reference for lease in self.leases)

    def remove(self, reference):
        del self.items[reference], self.used_at[reference]

    def collect(self):
        for reference in list(self.items):
            if reference[0] != self.generation and not self.is_leased(reference):
                self.remove(reference)
        return self.outcome()

    def release(self, op):
        self.leases = [lease for lease in self.leases if lease[:2] != [op.actor, op.request]]
        return self.collect()

    def evict(self, op):
        self.leases = [lease for lease in self.leases if not self.is_overdue(lease[0])]
        self.collect()
        start = self.used()
        for reference in self.line():
            if self.round_goes_on(start - self.used()):
                self.remove(reference)
        return self.outcome()

    def round_goes_on(self, evicted):
        return self.used() >= self.config.evict_from and evicted < self.config.batch

    def is_overdue(self, holder):
        dead = isinstance(holder, int)
        return dead and self.now - self.noticed.setdefault(holder, self.now) >= self.config.grace

    def reset(self, op):
        self.generation += 1
        return self.collect()

    def crash(self, op):
        self.open.pop(op.actor, None)
        self.deaths += 1
        for lease in self.leases:
            if lease[0] == op.actor:
                lease[0] = self.deaths
        return self.outcome()

    def stall(self, op):
        return self.outcome()

    def tick(self, op):
        self.now += op.ticks
        return self.outcome()

    def outcome(self, **fields):
        return Outcome(items=frozenset(self.items.values()), orphans=self.orphans, **fields)


class EvictsAllItMay(Toy):
    """Right, by other choices than ours."""

    def round_goes_on(self, evicted):
        return evicted or self.used() >= self.config.evict_from


class SeesDeathsAtOnce(Toy):
    """Right too: its grace starts at the death, and any operation may end it."""

    def crash(self, op):
        super().crash(op)
        self.noticed[self.deaths] = self.now
        return self.expire()

    def tick(self, op):
        super().tick(op)
        return self.expire()

    def expire(self):
        self.leases = [lease for lease in self.leases if not self.is_overdue(lease[0])]
        return self.collect()


class AbortKeepsTheFirstItem(Toy):
    def abort(self, op):
        self.named = set()
        for item in self.open[op.actor][2][:1]:
            if item.generation == self.generation and self.admit(item):
                self.use(item.reference)
        return super().abort(op)


class DoesNotRestoreHits(Toy):
    def decide(self, op, item):
        evicted = item in self.snapshot.values() and item.reference not in self.items
        if evicted and item.generation == self.generation:
            return Answer(generation=item.generation)
        return super().decide(op, item)


class EvictsItsOwnCommit(Toy):
    def make_room(self, size):
        self.named = set()
        return super().make_room(size)


class AnswersEachKeyOnce(Toy):
    def commit(self, op):
        queue = self.open[op.actor][2]
        queue[:] = {item.key: item for item in queue}.values()
        return super().commit(op)


class ReadsTheLatest(Toy):
    def found(self, actor, reference):
        item = self.items.get(reference)
        return self.outcome(value=item and item.value)


class TearsLargeReads(Toy):
    def read(self, op):
        item = self.open[op.actor][1].get((op.generation, op.key))
        return self.outcome(value=TORN) if item and item.size > 2 else super().read(op)


class CopiesInlineHitsFromFreedPages(Toy):
    def decide(self, op, item):
        answer = super().decide(op, item)
        lost = answer.inline is not None and item in self.snapshot.values()
        return Answer(inline=TORN) if lost else answer


class CutsLongKeys(Toy):
    def found(self, actor, reference):
        alike = {(g, key[:511]): (g, key) for g, key in self.open[actor][1]}
        return super().found(actor, alike.get((reference[0], reference[1][:511]), reference))


class LastValueWins(Toy):
    def admit(self, item):
        if (first := self.items.get(item.reference)) and first.size == item.size:
            self.items[item.reference] = item
        return super().admit(item)


class EvictsLeasedItems(Toy):
    def line(self):
        return [r for r in self.used_at if self.is_of_age(r)]


class ResetEndsLeases(Toy):
    def reset(self, op):
        self.leases = []
        return super().reset(op)


class ReadingReleases(Toy):
    def read(self, op):
        self.leases = [lease for lease in self.leases if lease[2] != (op.generation, op.key)]
        return super().read(op)


class ReleasesOtherSendersRequests(Toy):
    def release(self, op):
        self.leases = [lease for lease in self.leases if lease[1] != op.request]
        return self.collect()


class GraceEndsATickEarly(Toy):
    def is_overdue(self, holder):
        return super().is_overdue(holder) or (
            holder in self.noticed and self.now - self.noticed[holder] == self.config.grace - 1
        )


class EvictsATickEarly(Toy):
    def is_of_age(self, reference):
        return self.now - self.used_at[reference] >= self.config.min_age - 1


class HitsDoNotRenewTheAge(Toy):
    def use(self, reference):
        self.used_at[reference] = self.used_at.pop(reference, self.now)


class JudgesRoomOnTheSnapshot(Toy):
    def make_room(self, size):
        return sum(item.size for item in self.snapshot.values()) < self.config.capacity


class OldLeasesAreFree(Toy):
    def used(self):
        return sum(i.size for i in self.items.values() if i.generation == self.generation)


class HasNoSizeLimit(Toy):
    def __init__(self, config):
        super().__init__(replace(config, max_item=256))


class CommitsAcrossAReset(Toy):
    def decide(self, op, item):
        return super().decide(op, replace(item, generation=self.generation))


class IgnoresAReferencesGeneration(Toy):
    def read(self, op):
        exact = super().read(op)
        return self.lookup(op) if exact.value is None else exact


class ResetSparesTheYoung(Toy):
    def remove(self, reference):
        if self.is_of_age(reference):
            super().remove(reference)


class LeavesTails(Toy):
    def remove(self, reference):
        self.orphans += self.items[reference].size > 2
        super().remove(reference)


class NeverNoticesTheDead(Toy):
    def is_overdue(self, holder):
        return False


class ReleasesOneLeaseOfARequest(Toy):
    def release(self, op):
        for lease in [lease for lease in self.leases if lease[:2] == [op.actor, op.request]][:1]:
            self.leases.remove(lease)
        return self.collect()


class EvictsATickLate(Toy):
    def is_of_age(self, reference):
        return self.now - self.used_at[reference] > self.config.min_age


class StopsAtALeasedItem(Toy):
    def round_goes_on(self, evicted):
        return super().round_goes_on(evicted) and not self.is_leased(next(iter(self.used_at)))


class CommitsNeverEvict(Toy):
    def make_room(self, size):
        return self.used() + size <= self.config.capacity


class EvictsBelowTheThreshold(Toy):
    def round_goes_on(self, evicted):
        return evicted < self.config.batch


class EvictsAndThenRefuses(Toy):
    def make_room(self, size):
        for reference in self.line():
            if reference not in self.named and self.used() + size > self.config.capacity:
                self.remove(reference)
        return self.used() + size <= self.config.capacity


class BreaksTiesByKey(Toy):
    def line(self):
        return sorted(super().line(), key=lambda reference: (self.used_at[reference], reference))


class RaisesWhenTheMapIsFull(Toy):
    stalled_by = None

    def stall(self, op):
        self.stalled_by = self.open[op.actor]
        return self.outcome()

    def release(self, op):
        if any(transaction is self.stalled_by for transaction in self.open.values()):
            raise MemoryError("the map is full")
        return super().release(op)


RIGHT = (Toy, EvictsAllItMay, SeesDeathsAtOnce)
WRONG = {
    AbortKeepsTheFirstItem: ("shared.commit-is-atomic", "stored by abort"),
    DoesNotRestoreHits: ("shared.commit-is-atomic", "reference to nothing"),
    EvictsItsOwnCommit: ("shared.commit-is-atomic", "reference to nothing"),
    AnswersEachKeyOnce: ("shared.commit-is-atomic", "unanswered"),
    ReadsTheLatest: ("shared.reads-see-the-snapshot", "read hit"),
    TearsLargeReads: ("shared.read-is-exact", "read gave another value"),
    CopiesInlineHitsFromFreedPages: ("shared.read-is-exact", "inline touch has another value"),
    CutsLongKeys: ("shared.reads-see-the-snapshot", None),
    LastValueWins: ("shared.first-value-wins", "replaced"),
    EvictsLeasedItems: ("shared.promised-key-resolves", "removed by evict"),
    ResetEndsLeases: ("shared.promised-key-resolves", "removed by reset"),
    ReadingReleases: ("shared.promised-key-resolves", None),
    ReleasesOtherSendersRequests: ("shared.promised-key-resolves", None),
    GraceEndsATickEarly: ("shared.promised-key-resolves", None),
    EvictsATickEarly: ("shared.minimum-age-holds", None),
    HitsDoNotRenewTheAge: ("shared.minimum-age-holds", None),
    JudgesRoomOnTheSnapshot: ("shared.capacity-holds", "over the capacity"),
    OldLeasesAreFree: ("shared.capacity-holds", "over the capacity"),
    HasNoSizeLimit: ("shared.capacity-holds", "over the size limit"),
    CommitsAcrossAReset: ("shared.reset-is-a-barrier", "an older transaction stored"),
    IgnoresAReferencesGeneration: ("shared.reset-is-a-barrier", "read hit"),
    ResetSparesTheYoung: ("shared.reset-is-a-barrier", "an item outlived the reset"),
    LeavesTails: ("shared.no-orphan-chunks", None),
    NeverNoticesTheDead: ("shared.leases-end", "kept after evict"),
    ReleasesOneLeaseOfARequest: ("shared.leases-end", "kept after release"),
    EvictsATickLate: ("shared.eviction-progresses", None),
    StopsAtALeasedItem: ("shared.eviction-progresses", None),
    CommitsNeverEvict: ("shared.what-fits-is-admitted", "refused with room"),
    EvictsBelowTheThreshold: ("shared.no-needless-eviction", "evicted by evict"),
    EvictsAndThenRefuses: ("shared.no-needless-eviction", "evicted by commit"),
    BreaksTiesByKey: ("shared.oldest-goes-first", None),
    RaisesWhenTheMapIsFull: ("shared.calls-succeed", "release raised MemoryError"),
}


def adapter_for(cache_class, profile=None):
    """Our profile writes nothing while stalled, and a toy has no pages to run out of."""
    return Adapter("shared", cache_class, traits=Traits(stalls=not profile), profile=profile)
