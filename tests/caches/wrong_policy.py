"""Policies with one fault each, and the law that is meant to catch it."""

from cachelaw import Adapter
from cachelaw_spec.policy import Outcome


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


WRONG = {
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
    return Adapter("policy", cache_class, profile=profile)
