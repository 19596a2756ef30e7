"""Policies with one fault each, and the law that is meant to catch it."""

from dataclasses import replace

from cachelaw import Adapter
from cachelaw_spec.policy import Outcome, Traits


class ListLru:
    def __init__(self, config):
        self.capacity, self.keys = config.capacity, []

    def access(self, op):
        hit = self.contains(op.key)
        if op.key in self.keys:
            self.touch(op.key)
        else:
            self.insert(op.key)
        return self.outcome(hit)

    def remove(self, op):
        hit = op.key in self.keys
        if hit:
            self.keys.remove(op.key)
        return self.outcome(hit)

    def evict(self, op):
        del self.keys[:1]
        return self.outcome()

    def contains(self, key):
        return key in self.keys

    def touch(self, key):
        self.keys.sort(key=lambda other: other == key)

    def insert(self, key):
        self.keys = [*self.keys, key][-self.capacity :]

    def outcome(self, hit=False):
        return Outcome(hit=hit, resident=frozenset(self.keys))


class OneTooMany(ListLru):
    def insert(self, key):
        self.keys = [*self.keys, key][-self.capacity - 1 :]


class AnswersFromAFilterThatNeverForgets(ListLru):
    seen = frozenset()

    def contains(self, key):
        hit, self.seen = key in self.seen, self.seen | {key}
        return hit


class CannotRemoveTheNewestKey(ListLru):
    def remove(self, op):
        return self.outcome(True) if self.keys[-1:] == [op.key] else super().remove(op)


class EvictsTheNewcomer(ListLru):
    def insert(self, key):
        self.keys = [*self.keys, key][: self.capacity]


class EvictsOnAHit(ListLru):
    def touch(self, key):
        self.insert(key)
        self.keys = list(dict.fromkeys(self.keys[::-1]))[::-1]


class KeepsItsLastKey(ListLru):
    def evict(self, op):
        return super().evict(op) if len(self.keys) > 1 else self.outcome()


class RaisesWhenEmpty(ListLru):
    def evict(self, op):
        self.keys.pop(0)
        return self.outcome()


class IsReallyFifo(ListLru):
    def touch(self, key):
        pass


class RemovesTheOldestForAnAbsentKey(ListLru):
    def remove(self, op):
        return super().remove(op) if op.key in self.keys else self.evict(op)


class DictLru:
    """Right, with every trait that adds an operation or a field."""

    traits = Traits(pins=True, sizes=True, values=True, min_age=True)

    def __init__(self, config):
        self.config, self.items, self.pinned, self.used_at = config, {}, set(), {}
        self.now = self.used = 0

    def access(self, op):
        self.now = max(self.now, op.time)
        stored = self.items.pop(op.key, None)
        if stored:
            self.items[op.key] = stored
        elif self.make_room(op.size):
            self.store(op)
        self.used_at[op.key] = self.now
        return self.outcome(bool(stored), stored)

    def remove(self, op):
        return self.outcome(op.key in self.items and bool(self.drop(op.key)))

    def evict(self, op):
        candidates = self.candidates()
        return self.outcome(False, self.drop(candidates[0]) if candidates else None)

    def pin(self, op):
        self.pinned |= {op.key} & self.items.keys()
        return self.outcome(op.key in self.items)

    def unpin(self, op):
        self.pinned.discard(op.key)
        return self.outcome(op.key in self.items)

    def is_young(self, key):
        return self.now - self.used_at[key] < self.config.min_age_ticks

    def candidates(self):
        return [key for key in self.items if key not in self.pinned and not self.is_young(key)]

    def make_room(self, size):
        room = self.config.capacity - size
        if self.used - sum(self.items[key].size for key in self.candidates()) <= room:
            self.evict_down_to(room)
        return self.used <= room

    def evict_down_to(self, room):
        while self.used > room and self.candidates():
            self.drop(self.candidates()[0])

    def store(self, op):
        self.items[op.key] = op
        self.used += op.size

    def drop(self, key):
        self.used -= self.items[key].size
        return self.items.pop(key)

    def outcome(self, hit, item=None):
        value = item and item.value
        return Outcome(hit=hit, resident=frozenset(self.items), used=self.used, value=value)


class EvictsAPinnedKeyAsALastResort(DictLru):
    def candidates(self):
        return super().candidates() or [key for key in self.items if not self.is_young(key)]


class AgesOneTickEarly(DictLru):
    def is_young(self, key):
        return self.now - self.used_at[key] < self.config.min_age_ticks - 1


class RefundsOneWhateverTheSize(DictLru):
    def drop(self, key):
        self.used -= 1
        return self.items.pop(key)


class KeepsTheFirstValueOfAKey(DictLru):
    def store(self, op):
        first = vars(self).setdefault("first", {}).setdefault(op.key, op.value)
        super().store(replace(op, value=first))


class FlushesForAnOversizeKey(DictLru):
    def make_room(self, size):
        self.evict_down_to(self.config.capacity - size)
        return super().make_room(size)


class RemembersThePinOfAnAbsentKey(DictLru):
    def pin(self, op):
        self.pinned.add(op.key)
        return self.outcome(op.key in self.items)


class FullLru(DictLru):
    """Right, with the operations that store no key, and with counts."""

    traits = Traits(
        pins=True, values=True, touches=True, peeks=True, overwrites=True, clears=True, counts=True
    )

    def access(self, op):
        outcome = super().access(op)
        return replace(outcome, lookups=1, hits=int(outcome.hit))

    def touch(self, op):
        if op.key in self.items:
            self.items[op.key] = self.items.pop(op.key)
        return self.outcome(op.key in self.items)

    def peek(self, op):
        return self.outcome(op.key in self.items, self.items.get(op.key))

    def overwrite(self, op):
        if op.key in self.items:
            self.items[op.key] = replace(self.items.pop(op.key), value=op.value)
        return self.outcome(op.key in self.items)

    def clear(self, op):
        self.items, self.pinned, self.used = {}, set(), 0
        return self.outcome(False)

    def outcome(self, hit, item=None):
        return replace(super().outcome(hit, item), lookups=0, hits=0)


class QueuesATouchedKeyThatIsAbsent(FullLru):
    """As in vLLM 0.23.0, where such a key is the victim ever after, and nothing goes."""

    ghost = None

    def touch(self, op):
        self.ghost = self.ghost if self.items else op.key
        return super().touch(op)

    def evict(self, op):
        return self.outcome(False) if self.ghost not in (None, *self.items) else super().evict(op)


class TakesAPeekForAUse(FullLru):
    def peek(self, op):
        self.touch(op)
        return super().peek(op)


class KeepsTheValueThatIsOverwritten(FullLru):
    def overwrite(self, op):
        return self.touch(op)


class ClearsAllButThePinned(FullLru):
    def clear(self, op):
        self.evict_down_to(0)
        return self.outcome(False)


class CountsAPeek(FullLru):
    def peek(self, op):
        return replace(super().peek(op), lookups=1)


class ScanEvictor(DictLru):
    """Right, in any order."""

    traits = Traits(by_time=True, by_time_in_any_order=True)
    profile = None

    def access(self, op):
        if op.key in self.items:
            self.items[op.key] = replace(self.items[op.key], time=op.time)
        return super().access(op)

    def candidates(self):
        return sorted(self.items, key=lambda key: (self.items[key].time, -self.items[key].tokens))


class PrefersShallowBlocks(ScanEvictor):
    def candidates(self):
        return sorted(self.items, key=lambda key: (self.items[key].time, self.items[key].tokens))


class TrustsTheOrderOfArrival(ScanEvictor):
    def candidates(self):
        front = next(iter(self.items.values()), None)
        return [key for key in super().candidates() if self.items[key].time == front.time]


WRONG = {
    QueuesATouchedKeyThatIsAbsent: ("policy.eviction-succeeds", None),
    TakesAPeekForAUse: ("policy.follows-profile", None),
    KeepsTheValueThatIsOverwritten: ("policy.value-is-current", None),
    ClearsAllButThePinned: ("policy.gone-stays-gone", "after clear"),
    CountsAPeek: ("policy.counts-are-exact", "after peek"),
    RemovesTheOldestForAnAbsentKey: ("policy.absent-key-changes-nothing", "after remove"),
    EvictsAPinnedKeyAsALastResort: ("policy.pinned-key-stays", None),
    AgesOneTickEarly: ("policy.young-key-stays", None),
    RefundsOneWhateverTheSize: ("policy.sizes-are-exact", "counts too much"),
    KeepsTheFirstValueOfAKey: ("policy.value-is-current", None),
    FlushesForAnOversizeKey: ("policy.no-needless-eviction", "after access"),
    RemembersThePinOfAnAbsentKey: ("policy.eviction-succeeds", None),
    PrefersShallowBlocks: ("policy.oldest-first-if-ordered", "a deeper key stayed"),
    TrustsTheOrderOfArrival: ("policy.oldest-first-in-any-order", "an older key stayed"),
    OneTooMany: ("policy.capacity-holds", None),
    AnswersFromAFilterThatNeverForgets: ("policy.hit-means-resident", "false hit"),
    CannotRemoveTheNewestKey: ("policy.gone-stays-gone", "after remove"),
    EvictsTheNewcomer: ("policy.accessed-key-is-kept", None),
    EvictsOnAHit: ("policy.no-needless-eviction", "after access"),
    KeepsItsLastKey: ("policy.eviction-succeeds", None),
    RaisesWhenEmpty: ("policy.calls-succeed", "evict raised IndexError"),
    IsReallyFifo: ("policy.follows-profile", None),
}


def adapter_for(cache_class, profile="lru"):
    traits, profile = getattr(cache_class, "traits", None), getattr(cache_class, "profile", profile)
    return Adapter("policy", cache_class, traits=traits, profile=profile)
