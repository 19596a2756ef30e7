"""Recurrent state and differing block sizes, with what the contract's own histories leave out."""

import random
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from cachelaw.engines.reference.prefix import ADAPTERS, ReferencePrefix
from cachelaw_impl.policy import Lru
from cachelaw_impl.prefix import Layers, PrefixCache, block_keys
from cachelaw_oracle import search
from support import subject_of

STATE = Layers("state")


@pytest.mark.thorough
def test_the_laws_hold_under_another_policy():
    open_cache = partial(ReferencePrefix, publish="commit", policy=lambda: "fifo")
    tally = search(subject_of(replace(ADAPTERS[2], open=open_cache)), effort="quick")
    assert tally.findings == {}
    assert tally.exercised["prefix.state-is-exact"] > 20


def test_a_state_holds_two_blocks_at_most_and_is_hit_only_after_its_pass():
    cache = PrefixCache(30, 2, [STATE])
    assert cache.admit("r", range(9), chunk=6).blocks == ((0, 0, 1),)
    assert cache.admit("early", range(9)).hit_tokens == 0
    cache.release("early"), cache.commit()
    assert cache.admit("late", range(9)).hit_tokens == 6
    assert cache.admit("shorter", range(6)).hit_tokens == 0
    cache.release("late"), cache.release("shorter"), cache.advance("r"), cache.commit()
    for token in range(9, 40):
        cache.append_batch(["r"], [token]), cache.commit()
        assert cache.num_free_blocks >= 28
    assert cache.admit("next turn", range(50)).hit_tokens == 40


def test_a_router_predicts_hits_from_the_events_of_each_block_size():
    cache = PrefixCache(40, 2, [Layers(scale=3), STATE], events=True)
    rng, copies, hits = random.Random(0), Counter(), 0
    for _ in range(200):
        text = [rng.randrange(3)] * rng.randint(1, 25)
        wide, narrow = block_keys(text[:-1], 6, salt="s"), block_keys(text[:-1], 2, salt="s")
        possible = [
            count * 6
            for count in range(1, len(wide) + 1)
            if all(copies[0, key] for key in wide[:count]) and copies[1, narrow[3 * count - 1]]
        ]
        hit = cache.admit("r", text, chunk=rng.choice((4, 6, 12)), salt="s").hit_tokens
        assert hit == max(possible, default=0)
        hits += bool(hit)
        cache.commit(), cache.release("r")
        for event in cache.take_events():
            for key in event.keys:
                copies[event.group, key] += 1 if event.kind == "stored" else -1
    assert hits > 50


def test_a_checkpoint_can_be_pinned_and_comes_back_from_the_host():
    cache = PrefixCache(6, 2, [None, STATE], host=Lru(20))
    cache.admit("r", [1, 2, 3, 4, 5], chunk=4), cache.commit()
    with pytest.raises(ValueError, match="what group 1 needs to go on from token 2"):
        cache.pin("r", 2)
    assert cache.pin("r") == 4
    cache.release("r")
    assert cache.num_free_blocks == 3
    cache.unpin("r"), cache.admit("flood", [9] * 10), cache.release("flood")
    assert cache.admit("r", [1, 2, 3, 4, 5]).hit_tokens == 4
    assert sum(not each.to_host for each in cache.take_transfers()) == 3


@pytest.mark.parametrize(
    ("windows", "options", "words"),
    [
        ([STATE], {"lookahead": 1}, "does not go with a lookahead"),
        ([Layers("mamba")], {}, "layers are 'full' or 'state'"),
        ([Layers("state", 4)], {}, "with a span 'sliding' or 'chunked-local'"),
        ([Layers("chunked-local")], {}, "a chunk of attention must be from 1"),
        ([Layers(scale=0)], {}, "a scale must be from 1"),
    ],
)
def test_layers_that_make_no_sense_are_refused(windows, options, words):
    with pytest.raises(ValueError, match=words):
        PrefixCache(8, 2, windows, **options)


def test_a_state_takes_no_drafts():
    (cache := PrefixCache(8, 2, [STATE])).admit("r", [1])
    with pytest.raises(ValueError, match="takes no drafts"):
        cache.extend("r", [2], drafts=1)
