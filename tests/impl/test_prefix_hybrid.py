"""KV groups and KV events as a library. Their laws are checked in test_spec."""

import gc
import pickle
import random
import weakref
from collections import Counter

import numpy as np
import pytest

from cachelaw.adapters.objects import footprint
from cachelaw.engines.reference.prefix import ADAPTERS
from cachelaw_impl.policy import Lru
from cachelaw_impl.prefix import (
    HybridCache,
    MediaItem,
    PrefixCache,
    Transfer,
    UnknownRequestError,
    block_keys,
)
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_spec import prefix
from support import subject_of


def conversations(rng, count, most):
    """Texts of many blocks that branch off each other."""
    texts = [()]
    for _ in range(count):
        stem = rng.choice(texts[-8:])
        stem = stem[: rng.choice((len(stem), rng.randint(0, len(stem))))]
        texts.append((stem + tuple(rng.choices((1, 2), k=rng.choice((1, 4, 40)))))[:most])
        yield texts[-1]


def long_history(rng, count):
    names = []
    for number, text in enumerate(conversations(rng, count, 60)):
        names.append(f"r{number}")
        supply = {"external": rng.choice((0, 0, rng.randrange(len(text)))), "delayed": number % 2}
        yield prefix.Admit(names[-1], prefix.Prompt(text), rng.choice((None, 5, 20)), **supply)
        for name in names:
            yield from (prefix.Commit(), prefix.Advance(name), prefix.Extend(name, (1,)))
        yield from (prefix.Preempt(rng.choice(names)), prefix.Resume(rng.choice(names)))
        while len(names) > rng.randint(0, 3):
            yield prefix.Abort(names.pop(rng.randrange(len(names))))


@pytest.mark.parametrize(
    ("size", "windows", "lookahead"), [(1, (None, 20), 0), (2, (5, None, 12), 1), (1, (3,), 2)]
)
def test_hits_and_block_ids_follow_the_profile_in_a_large_pool(size, windows, lookahead):
    subject = subject_of(ADAPTERS[1])
    config = prefix.Config(size, 110 * len(windows) // size, windows=windows, lookahead=lookahead)
    checker = perform(subject, begin(subject, config), long_history(random.Random(size), 70))
    assert checker.findings == {}
    assert checker.exercised["prefix.follows-profile"] == len(checker.steps) > 300
    assert checker.exercised["prefix.window-is-backed"] > 30


@pytest.mark.parametrize(("windows", "lookahead"), [((None, 6), 1), ((5, None), 0)])
def test_groups_lookahead_events_and_the_host_tier_obey_the_laws_together(windows, lookahead):
    subject = subject_of(ADAPTERS[1])
    config = prefix.Config(2, 70, 900, events=True, windows=windows, lookahead=lookahead)
    checker = perform(subject, begin(subject, config), long_history(random.Random(3), 40))
    assert checker.findings == {}
    assert checker.exercised["prefix.copies-land-first"] > 20
    assert checker.exercised["prefix.hit-is-longest"] > 20


def test_a_hit_takes_each_block_from_the_tier_that_has_it():
    cache = PrefixCache(8, 1, (None, 3), host=Lru(20))
    assert cache.admit("first", [1, 2, 3]).blocks == ((1, 2, 3), (4, 5, 6))
    cache.append("first", 4)  # The window gives block 4 back, so it is the first to be evicted.
    cache.release("first")
    cache.admit("other", [9])
    cache.release("other")
    assert cache.take_transfers() == [Transfer(True, 4, 0), Transfer(True, 7, 1)]
    again = cache.admit("again", [1, 2, 7])
    loaded, kept, _ = cache.block_table("again", 1).tolist()
    assert (again.hit_tokens, kept, again.blocks[1][0]) == (2, 5, loaded)
    assert [each for each in cache.take_transfers() if not each.to_host] == [(False, loaded, 0)]


@pytest.mark.parametrize(("windows", "lookahead"), [(None, 0), ((None, 6), 0), ((9, 4), 1)])
def test_a_router_with_block_keys_predicts_every_hit(windows, lookahead):
    rng, size, copies, hits = random.Random(0), 2, Counter(), 0
    cache = PrefixCache(70, size, events=True)
    if windows:
        cache = HybridCache(120, size, windows, lookahead=lookahead, events=True)

    def can_resume(keys, count):
        return all(
            copies[group, key]
            for group, window in enumerate(windows or (None,))
            for key in keys[max(0, count * size - window + 1) // size if window else 0 : count]
        )

    for number, text in enumerate(conversations(rng, 400, 50)):
        extras = rng.choice(({}, {}, {"salt": "s"}, {"media": [MediaItem("m", len(text) // 2, 1)]}))
        keys = block_keys(text, size, lookahead=lookahead, **extras)[: (len(text) - 1) // size]
        predicted = max(count for count in range(len(keys) + 1) if can_resume(keys, count))
        assert cache.admit("r", text, **extras).hit_tokens == predicted * size
        hits += bool(predicted)
        for _ in range(rng.choice((0, 7))):
            cache.append("r", 1)
        cache.release("r")
        assert number % 150 or cache.reset()
        for event in cache.take_events():
            if event.kind == "cleared":
                copies.clear()
            for key in event.keys:
                copies[event.group, key] += 1 if event.kind == "stored" else -1
    assert hits > 100
    assert min(copies.values()) == 0


def test_a_batch_decodes_as_single_calls_do():
    single, batched = (HybridCache(200, 4, (None, 7), lookahead=1) for _ in range(2))
    names = list("abc")
    for cache in (single, batched):
        for name, length in zip(names, (3, 8, 13), strict=True):
            cache.admit(name, [1] * length)
    for step in range(30):
        each = {name: single.append(name, step) for name in names}
        new = {name: allocation for name, allocation in each.items() if any(allocation.blocks)}
        assert batched.append_batch(names, np.full(3, step)) == new
    for name, group in [(name, group) for name in names for group in (0, 1)]:
        assert single.block_table(name, group).tolist() == batched.block_table(name, group).tolist()


def test_a_batch_without_room_for_all_appends_nothing():
    cache = HybridCache(6, 2, (None, 8))
    cache.admit("a", [1, 2]), cache.admit("b", [3, 4])
    assert cache.append_batch(["a", "b"], [5, 6]) is None
    assert cache.append("a", 7).blocks == ((5,), (6,))
    assert cache.append("a", 8).blocks == ((), ())


def test_a_window_holds_a_fixed_number_of_blocks_and_frees_its_request():
    cache = HybridCache(1000, 4, (9,))
    cache.admit("r", [0])
    for token in range(3000):
        cache.append("r", token)
        assert cache.num_free_blocks >= 1000 - 3
    state = weakref.ref(cache._running["r"])
    gc.disable()
    try:
        cache.release("r")
        assert state() is None
    finally:
        gc.enable()


def test_the_holes_behind_windows_do_not_pile_up():
    cache, sizes = HybridCache(40, 2, (4,)), []
    for number in range(600):
        cache.admit("r", [number] * 50, external=45, media=[MediaItem("m", 20, 1)])
        cache.release("r")
        sizes.append((footprint(cache), sum(map(len, cache._tree._runs.tokens))))
    assert sizes[-1] <= max(sizes[:100])


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda c: c.append("other", 1), UnknownRequestError, "no request 'other'"),
        (lambda c: c.append("whole", 100), ValueError, "token 100"),
        (lambda c: c.append("whole", 1.5), TypeError, "integers"),
        (lambda c: c.append("loading", 1), ValueError, "advance it first"),
        (lambda c: c.advance("loading"), ValueError, "finish_load comes first"),
        (lambda c: c.finish_load("whole"), ValueError, "not waiting for a load"),
        (lambda c: c.admit("new", [1, 2], external=2), ValueError, "external must be from 0 to 1"),
        (lambda c: c.admit("new", [1, 2], external=1.0), TypeError, "external"),
        (lambda c: c.admit("new", [1, 2], chunk=0), ValueError, "chunk"),
        (lambda c: c.resume("waiting", external=-1), ValueError, "external"),
        (lambda c: c.block_table("whole", 2), ValueError, "group must be from 0 to 1"),
        (lambda c: c.append_batch(["whole", "whole"], [1, 1]), ValueError, "each request once"),
        (lambda c: c.append_batch(["whole"], [1, 1]), ValueError, "not one for each"),
        (lambda c: HybridCache(8, 2, ()), ValueError, "number of windows"),
        (lambda c: HybridCache(8, 2, (1,)), ValueError, "a window must be from 2"),
        (lambda c: HybridCache(8, 2, lookahead=-1), ValueError, "lookahead"),
    ],
)
def test_misuse_raises_and_changes_nothing(misuse, error, words):
    cache = HybridCache(20, 2, (None, 3), vocab_size=100, events=True)
    cache.admit("whole", [1, 2, 3])
    cache.admit("loading", [4, 5, 6], external=2, delayed=True)
    cache.admit("waiting", [7])
    cache.preempt("waiting")
    before = pickle.dumps(cache)
    with pytest.raises(error, match=words):
        misuse(cache)
    assert pickle.dumps(cache) == before
