"""Start here: Hypothesis checks the real LMDB cache against the spec.

Hypothesis calls the rules below in any order. Each does one thing to a real cache, and tells the
spec's judge what came of it. If a law breaks, Hypothesis shrinks the calls to the few that matter.
`cachelaw check` does the same for any engine, with more operations and with calls that overlap.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import settings
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from hypothesis.strategies import integers, sampled_from

from cachelaw_impl.shared import Reference, Settings, SharedCache
from cachelaw_spec import shared as spec

# Room for two items, which are safe for two seconds after a use. The spec counts items and ticks.
CONFIG = spec.Config(capacity=2, min_age=2)
SETTINGS = Settings(capacity_bytes=2 * 4096, min_age_seconds=2, evict_from=0)
SEEDED = settings(derandomize=True, database=None, deadline=None, stateful_step_count=30)

FORK = multiprocessing.get_context("fork")
NOW_SECONDS = FORK.RawValue("q")


def clock():
    """Every process reads this time, and only the rule `time_passes` moves it."""
    return NOW_SECONDS.value * 10**9


def send(cache, key, value, request):
    """What an API server does with an image. This runs in the sender's process."""
    with cache.begin() as transaction:
        transaction.offer(key, value)
        [answer] = transaction.commit(lease=request)
    return answer


class SharedCacheMachine(RuleBasedStateMachine):
    def __init__(self, senders, cache_settings):
        super().__init__()
        self.senders = senders
        self.cache = SharedCache.temporary(cache_settings, evictor=False, clock=clock)
        self.state = spec.CONTRACT.start(CONFIG, spec.Traits())

    @rule(
        sender=sampled_from("pq"),
        key=sampled_from("abc"),
        value=integers(0, 9),
        request=sampled_from([None, "x"]),
    )
    def a_sender_commits(self, sender, key, value, request):
        """With a request, the item is leased to it."""
        self.judge(spec.Begin(sender))
        self.judge(spec.Offer(sender, key, value))
        answer = self.call_in(sender, send, key, value, request)
        if isinstance(answer, Reference):
            self.judge(spec.Commit(sender, request), spec.Answer(generation=answer.generation))
        else:
            self.judge(spec.Commit(sender, request), spec.Answer(inline=answer.payload))

    @rule(sender=sampled_from("pq"))
    def a_request_ends(self, sender):
        self.call_in(sender, SharedCache.release, "x")
        self.judge(spec.Release(sender, "x"))

    @rule(seconds=integers(1, 2))
    def time_passes(self, seconds):
        """To just short of the minimum age, to exactly that, or across it."""
        NOW_SECONDS.value += seconds
        self.judge(spec.Tick(seconds))

    @rule()
    def the_evictor_runs(self):
        self.cache.evict()
        self.judge(spec.Evict())

    @rule()
    def the_cache_is_reset(self):
        self.cache.reset()
        self.judge(spec.Reset())

    def call_in(self, sender, function, *arguments):
        return self.senders[sender].submit(function, self.cache, *arguments).result()

    def judge(self, operation, *answers):
        """Read every item, as a receiver would, and ask the spec whether all is well."""
        with self.cache.begin() as snapshot:
            items = [spec.Item(*each, snapshot.get(each), size=1) for each in snapshot.sizes()]
        outcome = spec.Outcome(answers=answers, items=frozenset(items))
        self.state, violations, _ = spec.CONTRACT.judge(self.state, operation, outcome)
        assert not violations, [f"{each.law.name}: {each.observed}" for each in violations]

    def teardown(self):
        for sender in self.senders:
            self.call_in(sender, SharedCache.close)
        self.cache.close()


@pytest.fixture
def senders():
    """Two other processes."""
    with ProcessPoolExecutor(1, FORK) as p, ProcessPoolExecutor(1, FORK) as q:
        yield {"p": p, "q": q}


def test_the_cache_keeps_every_law(senders):
    few = settings(SEEDED, max_examples=30)
    run_state_machine_as_test(lambda: SharedCacheMachine(senders, SETTINGS), settings=few)


@pytest.mark.thorough
def test_a_cache_that_evicts_a_second_early_is_caught(senders):
    early = replace(SETTINGS, min_age_seconds=1)
    with pytest.raises(AssertionError, match="minimum-age-holds: it went at age 1") as caught:
        run_state_machine_as_test(lambda: SharedCacheMachine(senders, early), settings=SEEDED)
    shown = "\n".join(caught.value.__notes__)
    assert "state.a_sender_commits(" in shown
    assert "state.time_passes(seconds=1)\nstate.the_evictor_runs()\nstate.teardown()" in shown
