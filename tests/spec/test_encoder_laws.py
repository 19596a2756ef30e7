from dataclasses import replace

import pytest

from cachelaw.engines import load_adapters
from cachelaw_oracle import search
from cachelaw_oracle.contracts.encoder.scopes import SCOPES
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_oracle.explore.explorer import explore
from cachelaw_spec.encoder import (
    CONTRACT,
    Admit,
    Allocate,
    Arrive,
    Config,
    EndStep,
    Item,
    Release,
    ReleaseAll,
    Reset,
    Rollback,
)
from caches.wrong_encoder import WRONG, NewestFirst, Plain, SharesNothing, adapter_for
from support import hunt, subject_of

STATES = {"encoder-shared": 474, "encoder-decoder": 468, "encoder-shared-large": 10_727}


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_cache_is_caught_by_its_law(cache):
    finding, _ = hunt(adapter_for(cache), *WRONG[cache])
    assert finding


def test_every_law_has_a_wrong_cache():
    caught = {law for law, _ in WRONG.values()} | {"encoder.calls-end"}  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


def test_another_order_of_eviction_is_not_flagged():
    tally = search(subject_of(replace(adapter_for(NewestFirst), profile=None)), effort="quick")
    assert tally.exercised["encoder.no-needless-eviction"]
    assert tally.findings == {}


def test_a_cache_that_shares_nothing_meets_every_safety_law_that_binds_it():
    subject = subject_of(adapter_for(SharesNothing))
    tally = search(subject, effort="quick")
    binding = [law for law in CONTRACT.laws if law.level == "safety" and subject.supports(law)]
    assert [law.name for law in binding if not tally.exercised[law.name]] == []
    assert tally.findings == {}


def test_our_tensors_follow_the_bookkeeping():
    pytest.importorskip("torch")
    for adapter in load_adapters("reference_torch", ["encoder"]):
        tally = search(subject_of(adapter), effort="quick", subjects=2)
        assert tally.exercised["encoder.worker-drops-the-rest"]
        assert tally.findings == {}


ALLOCATED = (
    Arrive("r", (Item("a"), Item("b"))),
    Arrive("s", (Item("c"),)),
    Admit("r", 0),
    Admit("r", 1, promised=1),
    Allocate("r", 0),
    Allocate("r", 1),
)


@pytest.mark.parametrize(
    ("releases", "flagged"),
    [((ReleaseAll("r"),), False), ((Release("r", 0), Release("r", 1)), True)],
)
def test_the_profile_leaves_open_only_the_order_within_one_release(releases, flagged):
    subject = subject_of(adapter_for(NewestFirst))
    operations = (*ALLOCATED, EndStep(), *releases, Admit("s"))
    checker = perform(subject, begin(subject, Config(2)), operations)
    assert checker.steps[-1].observation.evicted == {"b"}
    assert bool(checker.findings) == flagged


@pytest.mark.parametrize(
    ("slips", "causes"),
    [
        ((0, 1, 1, 0), {"arrive gains room"}),
        ((0, 0, -1, 0), {"admit loses room"}),
        ((0, 2, 1, 1), {"arrive gains room", "admit loses room"}),
    ],
)
def test_a_miscount_is_blamed_on_the_step_that_makes_it(slips, causes):
    subject, pending = subject_of(adapter_for(Plain)), iter(slips)
    step = subject.driver.step

    def miscounting(operation, **options):
        answer = step(operation, **options)
        return replace(answer, free_embeds=answer.free_embeds + next(pending))

    subject.driver.step = miscounting
    findings = perform(subject, begin(subject, Config(3)), ALLOCATED[:4]).findings
    assert {cause for law, cause in findings if law == "encoder.space-is-conserved"} == causes


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (Arrive("r", ()), "arrived already"),
        (Admit("t"), "has not arrived"),
        (Admit("s", 1), "no position 1"),
        (Admit("s", -1), "no position -1"),
        (Admit("r", 0), "cached already"),
        (Allocate("s"), "not admitted"),
        (ReleaseAll("r"), "end the step, or roll back"),
        (Rollback("s"), "allocated nothing"),
        (Reset(), "must end first"),
    ],
)
def test_what_no_scheduler_does_is_not_valid(operation, reason):
    subject = subject_of(adapter_for(Plain))
    assert reason in perform(subject, begin(subject, Config(3)), ALLOCATED).why_invalid(operation)


@pytest.mark.parametrize(
    "scope", [pytest.param(s, id=s.name, marks=[pytest.mark.long] * s.deep) for s in SCOPES]
)
def test_a_scope_passes_with_its_pinned_states(scope):
    result = explore(CONTRACT, scope)
    assert (result.problems, result.states) == ([], STATES[scope.name])
