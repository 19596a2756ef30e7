"""`PrefixCache` as a library. Its laws are checked in test_spec."""

import gc
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from cachelaw.adapters.objects import count_new_objects
from cachelaw.engines import load_adapters
from cachelaw_impl.prefix import MediaItem, PrefixCache, UnknownRequestError
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_spec import prefix
from support import subject_of


def long_history(rng, config, count):
    """Prompts of many blocks that branch off each other, in a pool that turns over many times."""
    texts, names = [()], []
    for number in range(count):
        stem = rng.choice(texts[-12:])
        stem = stem[: rng.choice((len(stem), rng.randint(0, len(stem))))]
        more = tuple(rng.choices((1, 2), k=rng.choice((1, 1, 4, 50))))
        texts.append((stem + more)[: config.pool_tokens // 2])
        names.append(f"r{number}")
        yield prefix.Admit(names[-1], prefix.Prompt(texts[-1]), rng.choice((None, None, 5, 30)))
        yield prefix.Commit()
        for name in names:
            yield rng.choice((prefix.Advance(name), prefix.Extend(name, (1, 2), (1,))))
            yield from (prefix.Commit(), prefix.Extend(name, (1,)))
        yield from (prefix.Preempt(rng.choice(names)), prefix.Resume(rng.choice(names)))
        while len(names) > rng.randint(0, 5):
            yield prefix.Abort(names.pop(rng.randrange(len(names))))


@pytest.mark.parametrize("seed", range(4))
def test_hits_and_block_ids_follow_the_profile_in_a_large_pool(seed):
    subject = subject_of(load_adapters("reference", ["prefix"])[0])
    config = prefix.Config(block_size=1 + seed % 2, num_blocks=150)
    history = long_history(random.Random(seed), config, 100)
    checker = perform(subject, begin(subject, config), history)
    assert checker.findings == {}
    assert checker.exercised["prefix.follows-profile"] == len(checker.steps) > 300


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda c: c.release("other"), UnknownRequestError, "no request 'other'"),
        (lambda c: c.extend("other", [1]), UnknownRequestError, "no request 'other'"),
        (lambda c: c.resume("other"), UnknownRequestError, "no request 'other'"),
        (lambda c: c.admit("whole", [1]), ValueError, "already been admitted"),
        (lambda c: c.admit("waiting", [1]), ValueError, "already been admitted"),
        (lambda c: c.admit("new", []), ValueError, "at least one token"),
        (lambda c: c.admit("new", [1] * 17), ValueError, "17 tokens can never fit"),
        (lambda c: c.admit("new", [1, -1]), ValueError, "token -1 at position 1"),
        (lambda c: c.admit("new", [1, 100]), ValueError, "token 100 at position 1"),
        (lambda c: c.admit("new", np.array([2**32 + 1])), ValueError, "token 4294967297"),
        (lambda c: c.admit("new", np.array([1, -1], np.int32)), ValueError, "token -1"),
        (lambda c: c.admit("new", [1.5]), TypeError, "integers"),
        (lambda c: c.admit("new", b"text"), TypeError, "integers"),
        (lambda c: c.admit("new", np.ones((2, 2), int)), TypeError, "a row of integers"),
        (lambda c: c.admit("new", [1, 2, 3], chunk=0), ValueError, "chunk"),
        (lambda c: c.admit("new", [1], salt=1), TypeError, "salt must be a string"),
        (lambda c: c.admit("new", [1], media=[MediaItem("m", 0, 2)]), ValueError, "within"),
        (lambda c: c.admit("new", [1], embeds=np.ones((2, 4))), ValueError, "a row for each"),
        (lambda c: c.extend("whole", [1, 100]), ValueError, "token 100"),
        (lambda c: c.extend("whole", [100]), ValueError, "token 100"),
        (lambda c: c.extend("whole", []), ValueError, "at least one token"),
        (lambda c: c.extend("whole", [1], drafts=13), ValueError, "can never fit"),
        (lambda c: c.extend("whole", [1], drafts=-1), ValueError, "drafts"),
        (lambda c: c.extend("chunked", [1]), ValueError, "advance it first"),
        (lambda c: c.extend("waiting", [1]), ValueError, "is preempted"),
        (lambda c: c.append("whole", 100), ValueError, "token 100"),
        (lambda c: c.append("whole", -1), ValueError, "token -1"),
        (lambda c: c.append("whole", "1"), TypeError, "integers"),
        (lambda c: c.append("chunked", 1), ValueError, "advance it first"),
        (lambda c: c.append("other", 1), UnknownRequestError, "no request 'other'"),
        (lambda c: c.append_batch(["whole", "other"], [1, 1]), UnknownRequestError, "'other'"),
        (lambda c: c.append_batch(["whole", "chunked"], [1, 1]), ValueError, "advance it first"),
        (lambda c: c.append_batch(["whole", "whole"], [1, 1]), ValueError, "each request once"),
        (lambda c: c.append_batch(["whole"], [1, 1]), ValueError, "not one for each"),
        (lambda c: c.append_batch(["whole"], [100]), ValueError, "token 100"),
        (lambda c: c.advance("whole"), ValueError, "already has a slot"),
        (lambda c: c.resume("whole"), ValueError, "not preempted"),
        (lambda c: c.resume("waiting", chunk=1.5), TypeError, "chunk"),
    ],
)
def test_misuse_raises_and_changes_nothing(misuse, error, words):
    cache = PrefixCache(8, 2, vocab_size=100)
    cache.admit("waiting", [1, 2, 5, 6])
    cache.preempt("waiting")
    cache.admit("whole", [1, 2, 3])
    cache.admit("chunked", [7, 8, 9], chunk=2)
    before = pickle.dumps(cache)  # Only as a picture of the whole state.
    with pytest.raises(error, match=words):
        misuse(cache)
    assert pickle.dumps(cache) == before


@pytest.mark.parametrize("arguments", [(0,), (4, 0), (2**31,)])
def test_a_pool_of_no_or_absurd_size_is_refused(arguments):
    with pytest.raises(ValueError, match="must be from 1"):
        PrefixCache(*arguments)


def test_tokens_hit_alike_in_any_container_and_are_copied():
    cache, tokens = PrefixCache(16, 2), np.array([1, 2, 3, 4, 5], np.int32)
    cache.admit("first", tokens)
    tokens[:] = 0
    forms = ([1, 2, 3, 4, 5], range(1, 6), np.arange(2, 12, 2) // 2, np.arange(5, 0, -1)[::-1])
    forms += (np.arange(1, 6, dtype=">u2"),)
    assert [cache.admit(index, form).hit_tokens for index, form in enumerate(forms)] == [4] * 5


def test_allocations_are_immutable_and_join():
    cache = PrefixCache(8, 2)
    cache.admit("first", [1, 2, 3])
    admitted = cache.admit("second", [1, 2, 4, 5, 6])
    joined = admitted + cache.append("second", 7) + cache.append("second", 8)
    assert (admitted.blocks, joined.blocks, joined.hit_tokens) == (((3, 4),), ((3, 4, 5),), 2)
    assert cache.block_table("second").tolist() == [1, 3, 4, 5]
    with pytest.raises(AttributeError):
        admitted.blocks = ()


def test_a_call_that_adds_no_block_shares_its_result_and_makes_no_object():
    """Also when it fills a block that starts the tree, is a duplicate, or opens a branch."""
    cache, results = PrefixCache(16, 4), []
    for name, last in enumerate((1, 1, 2)):
        cache.admit(name, [1, 1])
        for token in (1, 1, 1, 1, 1, last):
            allocation, objects = count_new_objects(cache.append, name, token)
            if not allocation.blocks[0]:
                results.append((id(allocation), objects))
    assert results == [(results[0][0], 0)] * 15


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("publish", ["allocation", "commit"])
def test_a_batched_step_equals_a_call_for_each_token(size, publish):
    rng = random.Random(size)
    caches = one_by_one, batched = [PrefixCache(90, size, publish=publish) for _ in range(2)]
    running, refusals = [], 0
    for step in range(900):
        prompt, drafts = rng.choices((1, 2), k=rng.randint(1, 9)), rng.choice((0, 0, 7))
        [admitted] = {step % 5 == 0 and cache.admit(step, prompt) for cache in caches}
        if step % 7 == 0 and running and batched.num_free_blocks:
            assert len({cache.append(running[0], 1) for cache in caches}) == 1
        if admitted and all([cache.extend(step, [1], drafts=drafts) for cache in caches]):  # noqa: C419
            running.append(step)
        elif admitted:
            for cache in caches:
                cache.release(step)
        tokens = rng.choices((1, 2), k=len(running))
        while (grown := batched.append_batch(running, tokens[: len(running)])) is None:
            refusals, leaving = refusals + 1, running.pop(0)
            for cache in caches:
                cache.release(leaving)
        singly = {
            name: one_by_one.append(name, t) for name, t in zip(running, tokens, strict=False)
        }
        assert grown == {name: each for name, each in singly.items() if each.blocks[0]}
        for cache in caches:
            cache.commit()
    assert refusals


@pytest.mark.parametrize("policy", ["lru", "adaptive"])
@pytest.mark.parametrize("steps", [1, 3, 11])
def test_a_batch_loses_no_token_however_it_ends(steps, policy):
    cache, texts = (
        PrefixCache(99, 4, policy=policy),
        {name: [name] * name for name in (1, 4, 6, 10)},
    )
    for name, text in texts.items():
        cache.admit(name, text)
    for number, ending in enumerate((cache.append, lambda name, t: cache.extend(name, [t]), None)):
        for step in range(steps):
            cache.append_batch(list(texts), tokens := [name + step + number for name in texts])
            for text, token in zip(texts.values(), tokens, strict=True):
                text.append(token)
        if ending:
            ending(4, 77), texts[4].append(77)
    for name, text in texts.items():
        cache.preempt(name), cache.resume(name), cache.extend(name, [0] * 4)
        assert cache.admit(-name, [*text, *[0] * 5]).hit_tokens == len(text) // 4 * 4 + 4


def test_a_conversation_that_always_leaves_its_last_answer_keeps_a_shallow_tree():
    cache, text = PrefixCache(3000, 2), []
    for turn in range(300):
        text += [turn, turn]
        assert cache.admit(turn, [*text, 9999, 9999, 0]).hit_tokens == 2 * turn
        cache.release(turn)
    assert max(cache._tree._runs.depth) < 6
    assert cache.admit("old answer", [*text[:200], 9999, 9999, 0]).hit_tokens == 202


def test_memory_follows_the_live_blocks_and_needs_no_cycle_collector():
    """Each long prompt is evicted but for its first block, which a short one keeps alive."""
    cache = PrefixCache(1300, 4)

    def churn(numbers):
        for number in numbers:
            for name, length in (("long", 4000), (number, 5)):
                cache.admit(name, np.full(length, number, np.int32))
            cache.release("long")

    gc.disable()
    tracemalloc.start()
    try:
        churn(range(10))
        before = tracemalloc.get_traced_memory()[0]
        churn(range(10, 110))
        grown = tracemalloc.get_traced_memory()[0] - before
    finally:
        tracemalloc.stop()
        gc.enable()
    assert grown < 100 * 4000  # Keeping each prompt's tokens would take four times that.
