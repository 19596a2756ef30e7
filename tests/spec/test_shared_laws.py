import itertools
from dataclasses import replace

import pytest

from cachelaw.engines import load_adapters
from cachelaw_impl.shared import Settings, evictor
from cachelaw_impl.shared.arena import Arena
from cachelaw_impl.shared.writer import Writer
from cachelaw_oracle import History, Step, check_history, search
from cachelaw_oracle.core.checker import Checker, begin, perform
from cachelaw_spec.shared import (
    CONTRACT,
    Begin,
    Commit,
    Config,
    Crash,
    Evict,
    Offer,
    Outcome,
    Pacing,
    Read,
    Reset,
    Stall,
    Tick,
    Touch,
    Traits,
    pause_seconds,
)
from caches.wrong_shared import RIGHT, WRONG, EvictsAllItMay, Toy, adapter_for
from support import hunt, subject_of


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_cache_is_caught_by_its_law(cache):
    finding, _ = hunt(adapter_for(cache), *WRONG[cache])
    assert finding


def test_a_cache_that_makes_other_choices_than_its_profile_is_caught():
    finding, tally = hunt(adapter_for(EvictsAllItMay, "leased"), "shared.follows-profile")
    assert list(tally.findings.values()) == [finding]


def test_every_law_has_a_wrong_cache():
    universal = {"shared.follows-profile", "shared.calls-end"}  # See above, and test_supervision.
    raced = {"shared.is-linearizable"}  # See test_races.
    assert {law for law, _ in WRONG.values()} | universal | raced == {
        law.name for law in CONTRACT.laws
    }


@pytest.mark.parametrize("cache", RIGHT)
def test_a_right_cache_is_not_flagged(cache):
    tally = search(subject_of(adapter_for(cache, "leased" if cache is Toy else None)), 1, "quick")
    assert tally.steps
    assert tally.findings == {}


def test_chunks_left_in_the_real_store_are_caught(monkeypatch):
    delete = Writer._delete

    def delete_one_chunk(writer, address, record):
        record.parts = (1, 0, 0, 0, 0)
        delete(writer, address, record)

    monkeypatch.setattr(Writer, "_delete", delete_one_chunk)
    [adapter] = load_adapters("reference", ["shared"])
    opened = []
    watched = replace(adapter, open=lambda c: opened.append(adapter.open(c)) or opened[-1])
    finding, _ = hunt(watched, "shared.no-orphan-chunks")
    opened[-1].close()
    assert finding


def test_a_real_arena_that_ignores_views_is_caught(monkeypatch):
    monkeypatch.setattr(Arena, "pin_within", lambda *_: None)
    [adapter] = load_adapters("reference", ["shared"])
    subject, reads = subject_of(adapter), (Begin("r"), Read("r", "a"), Crash("r"))
    later = Begin("p"), Offer("p", "b", 1, 2), Commit("p")
    checker = perform(subject, begin(subject, Config(2)), [*put("a", 2), *reads, Evict(), *later])
    subject.driver.cache.close()
    assert list(checker.findings) == [("shared.no-orphan-chunks", "orphans")]


def put(key, size=1, request=None):
    return Begin("p"), Offer("p", key, 0, size), Commit("p", request)


def run(profile_name, config, operations):
    """The profile's last state, and what the judge finds if it is excused nothing."""
    profile, checker = CONTRACT.profiles[profile_name], Checker(CONTRACT, Traits(), None, config)
    state = profile.start(config)
    for operation in operations:
        assert checker.why_invalid(operation) is None
        state, outcome = profile.step(state, operation)
        checker.observe(operation, outcome)
    return (state, checker.state), {law for law, _ in checker.findings}


@pytest.mark.parametrize(
    ("law", "operations"),
    [
        ("promised-key-resolves", [*put("a", request="x"), Tick(), Evict()]),
        ("promised-key-resolves", [*put("a", request="x"), Reset()]),
        ("reset-is-a-barrier", [*put("a"), Begin("q"), Touch("q", "a"), Reset(), Commit("q")]),
        ("capacity-holds", [*put("a"), *put("b", size=2)]),
        ("oldest-goes-first", [*put("z"), *put("b"), Tick(), Evict()]),
    ],
)
def test_the_model_of_the_pull_request_has_weaknesses_that_ours_lacks(law, operations):
    config = Config(capacity=2, min_age=1)
    assert run("vllm-pr-30373", config, operations)[1] == {f"shared.{law}"}
    assert run("leased", config, operations)[1] == set()


@pytest.mark.parametrize("profile", CONTRACT.profiles)
def test_time_alone_makes_finitely_many_states(profile):
    config = Config(capacity=2, min_age=2, grace=3, evict_from=2)
    start = [*put("a", request="x"), Crash("p"), Evict(), Begin("q"), Offer("q", "b")]
    states = {run(profile, config, start + [Tick()] * ticks)[0] for ticks in range(20)}
    assert len(states) == 4


@pytest.mark.parametrize(
    ("operations", "reason"),
    [
        ([Begin("p"), Begin("p")], "already has a transaction"),
        ([Read("p", "a")], "has no transaction"),
        ([Begin("p"), Touch("p", "a")], "snapshot has no 'a'"),
        ([Begin("p"), Begin("q"), Stall("p")], "sole open transaction"),
        ([Begin("p"), Stall("p"), Offer("p", "a")], "is stalled"),
    ],
)
def test_a_history_that_no_caller_may_make_is_refused(operations, reason):
    history = History("shared", Config(1), tuple(Step(each, Outcome()) for each in operations))
    with pytest.raises(ValueError, match=reason):
        check_history(CONTRACT, Traits(stalls=True), history)


@pytest.mark.parametrize(
    ("utilization", "held", "deleted", "pause"),
    [
        (0.49, 0.001, True, 15),
        (0.5, 0.001, True, 15),
        (0.75, 0.002, True, 0.078),
        (1.0, 0.0001, True, 0.009),
        (1.4, 0.01, True, 0.09),
        (1.0, 0.01, False, 15),
    ],
)
def test_the_pause_at_known_points(utilization, held, deleted, pause):
    assert pause_seconds(Pacing(), utilization, held, deleted) == pytest.approx(pause)


@pytest.mark.parametrize(("start", "end", "duty"), [(0.5, 1, 0.1), (0, 0.6, 1), (0.8, 0.8, 0.3)])
def test_our_evictor_pauses_as_the_spec_does(start, end, duty):
    given = {"evict_from": start, "max_duty_at": end, "max_duty": duty}
    utilizations = [percent / 100 for percent in range(101)]
    for point in itertools.product(utilizations, (0, 0.003, 2), (True, False)):
        expected = pause_seconds(Pacing(**given), *point)
        assert evictor.pause_seconds(Settings(**given), *point) == pytest.approx(expected)
