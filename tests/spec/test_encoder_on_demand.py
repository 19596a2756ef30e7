"""Encoder caches that the worker fills as it reads: a right one, and one with each fault."""

import pytest

from cachelaw import Adapter
from cachelaw_oracle import search
from cachelaw_spec.encoder import Embedded, Row, Space, Traits
from support import hunt, subject_of

TRAITS = Traits(reserves=False, resets=True, reports_space=True)


class Plain:
    def __init__(self, config):
        self.capacity, self.requests, self.sizes = config.capacity_embeds, {}, {}

    def arrive(self, op):
        self.requests[op.request] = op.items
        return Space(free_embeds=self.free())

    def reset(self, op):
        self.sizes.clear()
        return Space(free_embeds=self.free())

    def embed(self, op):
        rows, self.encoded = [], set()
        for chunk in op.chunks:
            start = 0
            for item in self.requests[chunk.request]:
                if part := self.part(item, chunk.start - start, chunk.end - start):
                    size = self.fetch(item)
                    rows += [Row(item.key, size, index) for index in part]
                start += item.size
        answer = {"encoded": frozenset(self.encoded), "cached": self.cached()}
        return Embedded(rows=tuple(rows), free_embeds=self.free(), **answer)

    def part(self, item, start, end):
        return range(max(start, 0), min(end, item.size))

    def fetch(self, item):
        if self.has(item):
            return self.sizes[item.key]
        self.encoded.add(item.key)
        self.sizes.pop(item.key, None)
        self.keep(item)
        return item.size

    def has(self, item):
        return self.sizes.get(item.key) == item.size

    def keep(self, item):
        if item.size <= self.capacity:
            self.make_room(item.size)
            self.sizes[item.key] = item.size

    def make_room(self, size):
        while self.sizes and self.free() < size:
            self.sizes.popitem()

    def cached(self):
        return dict(self.sizes)

    def free(self):
        return self.capacity - sum(self.sizes.values())


class StartsEachChunkAtTheItemsHead(Plain):
    def part(self, item, start, end):
        return range(len(super().part(item, start, end)))


class SurvivesAReset(Plain):
    def reset(self, op):
        return Space(free_embeds=self.capacity)


class IgnoresSizes(Plain):
    def has(self, item):
        return item.key in self.sizes


class NeverHits(Plain):
    def has(self, item):
        return False


class EvictsOnce(Plain):
    def make_room(self, size):
        super().make_room(1)


class NeverFills(Plain):
    def keep(self, item):
        if item.size < self.capacity:
            super().keep(item)


class EvictsForWhatCannotFit(Plain):
    def keep(self, item):
        self.make_room(item.size)
        super().keep(item)


WRONG = {
    StartsEachChunkAtTheItemsHead: ("encoder.hit-is-sound", "other embeddings are read"),
    SurvivesAReset: ("encoder.hit-is-sound", "a hit on a key that is not cached"),
    IgnoresSizes: ("encoder.key-has-one-size", None),
    NeverHits: ("encoder.cached-is-found", None),
    EvictsOnce: ("encoder.capacity-holds", None),
    NeverFills: ("encoder.nothing-leaks", None),
    EvictsForWhatCannotFit: ("encoder.no-needless-eviction", "the item is refused"),
}


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_cache_is_caught_by_its_law(cache):
    finding, _ = hunt(Adapter("encoder", cache, traits=TRAITS), *WRONG[cache])
    assert finding


def test_a_right_cache_passes_with_every_law_that_binds_it_exercised():
    subject = subject_of(Adapter("encoder", Plain, traits=TRAITS))
    tally = search(subject, effort="quick")
    assert tally.findings == {}
    binding = filter(subject.supports, subject.contract.laws)
    assert [law.name for law in binding if not tally.exercised[law.name]] == []
