"""`PrefixCache(policy=...)`: each order beside its profile, a user's own, and pins."""

import random
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from cachelaw.engines.reference.eviction import ADAPTERS
from cachelaw.engines.reference.prefix import ReferencePrefix
from cachelaw_impl.prefix import (
    POLICY_NAMES,
    EvictionOrder,
    PrefixCache,
    TailLru,
    UnknownRequestError,
    Usage,
)
from cachelaw_oracle import search
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_spec import prefix
from cachelaw_spec.prefix.profiles import adaptive, ranked
from support import hunt, quick_if, subject_of

BY_NAME = {adapter.subject: adapter for adapter in ADAPTERS}


def busy_history(rng, count, longest):
    """Prompts that go on from earlier ones, or repeat them, in a pool that turns over."""
    texts, names = [()], []
    for number in range(count):
        stem = rng.choice(texts[-10:])
        stem = stem[: rng.choice((len(stem), len(stem), rng.randint(0, len(stem)), 0))]
        texts.append((stem + tuple(rng.choices((1, 2), k=rng.choice((1, 1, 5, 22)))))[:longest])
        names.append(f"r{number}")
        prompt = prefix.Prompt(texts[-1], salt=rng.choice((None,) * 5 + ("s",)))
        yield prefix.Admit(names[-1], prompt, rng.choice((None, None, 9)), rng.randint(-1, 2))
        yield prefix.Commit()
        yield rng.choice((prefix.Advance(names[0]), prefix.Extend(names[0], (1, 2))))
        yield prefix.Commit()
        if not number % 5:
            yield from (prefix.Preempt(names[0]), prefix.Resume(names[0]), prefix.Commit())
        while len(names) > rng.randint(0, 2):
            yield prefix.Abort(names.pop(rng.randrange(len(names))))


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize(
    "config",
    [
        quick_if(True, prefix.Config(1, 70), id="plain"),
        quick_if(
            False, prefix.Config(2, 60, events=True, windows=(None, 6), lookahead=1), id="all"
        ),
    ],
)
def test_block_ids_follow_the_profile_in_a_pool_that_turns_over(name, config):
    subject = subject_of(BY_NAME[name])
    checker = perform(subject, begin(subject, config), busy_history(random.Random(name), 40, 34))
    assert checker.findings == {}
    assert checker.exercised["prefix.follows-profile"] == len(checker.steps) > 150


@pytest.mark.parametrize(
    ("name", "effort"),
    [
        pytest.param(name, effort, marks=getattr(pytest.mark, mark))
        for effort, mark in (("quick", "thorough"), ("standard", "long"))
        for name in BY_NAME
    ],
)
def test_a_policy_obeys_the_laws_and_its_profile_under_the_machine(name, effort):
    tally = search(subject_of(BY_NAME[name]), effort=effort)
    assert tally.findings == {}
    assert tally.exercised["prefix.follows-profile"] > 100


@pytest.mark.parametrize(
    ("name", "claimed"),
    [
        quick_if(name == "adaptive", name, f"cachelaw-{claimed}")
        for name, claimed in zip(BY_NAME, [*[*BY_NAME][1:], "adaptive"], strict=True)
    ],
)
def test_the_machine_tells_one_policy_from_another(name, claimed):
    finding, _ = hunt(replace(BY_NAME[name], profile=claimed), "prefix.follows-profile")
    assert finding


@pytest.mark.parametrize(
    ("blocks", "count"), [(24, 260), pytest.param(2048, 150, marks=pytest.mark.thorough)]
)
def test_adaptive_gives_the_very_ranks_of_its_profile(blocks, count):
    """Past the horizon in the small pool, and with grains of two blocks in the large."""
    rng, texts, compared = random.Random(0), [()], set()
    cache, model = (
        PrefixCache(blocks, 1, policy="adaptive"),
        adaptive.Adaptive(prefix.Config(1, blocks)),
    )
    order, earlier = cache._ranked._order, []
    for _ in range(count):
        stem = rng.choice(texts)
        stem = stem[: rng.choice((len(stem), rng.randint(0, len(stem)), 0))]
        more = rng.choices((1, 2, 3), k=rng.choice((1, 9, 20, blocks // 12)))
        texts.append((*stem, *more)[: min(blocks, 300)])
        hit = cache.admit("r", texts[-1]).hit_tokens
        ours, (model, theirs) = (
            cache._running["r"].visit.labels,
            model.admitted(prefix.Prompt(texts[-1]), hit),
        )
        cache.release("r")
        for index in (0, hit, len(texts[-1]) - 1):
            earlier.append([each[max(at for at in each if at <= index)] for each in (ours, theirs)])
        for our_label, their_label in (*earlier[-3:], *rng.choices(earlier, k=3)):
            rank = order.rank(Usage(0, our_label))
            assert rank == model.rank(ranked.Usage(0, their_label, 0, 0, 0))
            compared.add(rank)
    assert len(compared) > 15
    assert (0 in compared) == (blocks == 24)


class Capricious(EvictionOrder):
    """As bad as an order can be: its ranks are random, and change all the time."""

    def __init__(self):
        self.rng = random.Random(0)

    def rank(self, usage):
        return self.rng.random()

    def on_admit(self, visit):
        self.revision += self.rng.randrange(2)
        visit.labels |= {self.rng.randint(-2, 30): "any" for _ in range(4)}


@pytest.mark.parametrize(
    "config",
    [prefix.Config(1, 70, events=True), prefix.Config(2, 60, 200, True, True, (None, 6), False, 1)],
)
def test_no_order_can_break_a_law(config):
    open_cache = partial(ReferencePrefix, policy=Capricious)
    subject = subject_of(replace(ADAPTERS[0], open=open_cache, profile=None))
    checker = perform(subject, begin(subject, config), busy_history(random.Random(1), 50, 34))
    assert checker.findings == {}
    assert checker.exercised["prefix.hit-is-sound"] > 20


def serve(cache, tokens, **options):
    hit = cache.admit("r", tokens, **options).hit_tokens
    cache.release("r")
    return hit


def test_no_order_evicts_a_block_before_those_that_follow_it():
    cache, rng, texts, before = (
        PrefixCache(60, 1, events=True, policy=Capricious()),
        random.Random(2),
        [[]],
        {},
    )
    for _ in range(400):
        stem = rng.choice(texts[-9:])
        texts.append(
            [*stem[: rng.randint(0, 25)], *rng.choices(range(99), k=rng.randint(1, 9)), 99]
        )
        serve(cache, [*texts[-1][:-1], 100 + len(texts)])
        for event in cache.take_events():
            if event.kind == "stored":
                before |= zip(event.keys, (event.parent, *event.keys), strict=False)
                continue
            for key in event.keys:
                del before[key]
                assert key not in before.values()
    assert len(before) == 60


def test_adaptive_keeps_what_comes_back_through_a_flood_and_in_bounded_memory():
    """Six documents take turns, with more one-off prompts between two turns than the pool holds."""
    hits, sizes = {}, []
    for policy in ("lru", "adaptive"):
        cache, hits[policy] = PrefixCache(200, 1, policy=policy), 0
        for number in range(900):
            hits[policy] += serve(cache, [number % 6] * 20 + [1000 + number])
            serve(cache, [2000 + number] * 40)
            if policy == "adaptive":
                sizes.append(sum(map(sys.getsizeof, cache._ranked._order._records.values())))
    assert hits["lru"] == 0
    assert hits["adaptive"] > 0.9 * 900 * 20
    assert max(sizes[450:]) <= max(sizes[:450])


def test_a_priority_outlasts_newer_prompts():
    cache = PrefixCache(6, 1, policy="priority")
    serve(cache, [1, 1, 1], priority=1)
    for token in range(2, 9):
        serve(cache, [token] * 3)
    assert serve(cache, [1, 1, 1, 1]) == 3


@pytest.mark.parametrize("policy", POLICY_NAMES)
@pytest.mark.parametrize("windows", [(None,), (None, 3)])
def test_a_pin_holds_a_prefix_until_it_is_lifted(policy, windows):
    cache = PrefixCache(8 * len(windows), 2, windows, policy=policy)
    cache.admit("system", [1, 2, 3, 4, 5, 6, 7])
    assert cache.pin("system", 5) == 4
    cache.release("system")
    assert cache.num_free_blocks == (6 if len(windows) == 1 else 13)
    assert cache.admit("too long now", np.full(16, 9)) is None
    for token in range(10, 20):
        serve(cache, [token] * 12)
    assert serve(cache, [1, 2, 3, 4, 5, 6, 7]) == 4
    cache.unpin("system")
    serve(cache, np.full(16, 9))
    assert serve(cache, [1, 2, 3, 4, 5]) == 0


def test_a_reset_lifts_the_pins():
    cache = PrefixCache(4, 1, policy="lfu")
    cache.admit("r", [1, 2])
    assert cache.pin("r") == 2
    cache.release("r")
    assert cache.reset()
    assert (cache.num_free_blocks, serve(cache, [1, 2, 3, 4])) == (4, 0)


def used_twice(_cache):
    for order in [TailLru(1)] * 2:
        PrefixCache(4, policy=order)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda c: PrefixCache(4, policy="LRU"), ValueError, "no policy 'LRU': choose from lru, "),
        (lambda c: PrefixCache(4, policy=Capricious), TypeError, "instance of EvictionOrder"),
        (used_twice, ValueError, "already serves a cache"),
        (lambda c: c.admit("new", [1], priority=0.5), TypeError, "priority must be an integer"),
        (lambda c: c.admit("new", [1], priority=2**31), ValueError, "priority must be from"),
        (lambda c: c.pin("pinned"), ValueError, "already has a pin"),
        (lambda c: c.pin("slid", 2), ValueError, "does not hold what group 1 needs"),
        (lambda c: c.pin("slid", -1), ValueError, "tokens must be from 0"),
        (lambda c: c.pin("other"), UnknownRequestError, "no request 'other'"),
        (lambda c: c.unpin("slid"), UnknownRequestError, "no pin of a request 'slid'"),
    ],
)
def test_misuse_raises_and_takes_no_block(misuse, error, words):
    cache = PrefixCache(20, 1, (None, 2), policy="priority")
    cache.admit("pinned", [1]), cache.pin("pinned")
    cache.admit("slid", [2, 3, 4, 5]), cache.append("slid", 6)
    free = cache.num_free_blocks
    with pytest.raises(error, match=words):
        misuse(cache)
    assert cache.num_free_blocks == free
