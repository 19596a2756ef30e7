"""The `scheduler` contract: its wrong schedulers, the judge on written plans, and its scope."""

from dataclasses import replace

import pytest

from cachelaw.engines.reference.scheduler import TRAITS
from cachelaw.formats import codec
from cachelaw_oracle import History, check_history
from cachelaw_oracle import Step as Recorded
from cachelaw_oracle.explore.explorer import explore
from cachelaw_oracle.explore.scope import scopes_for
from cachelaw_spec.scheduler import (
    CONTRACT,
    Abort,
    Arrive,
    Config,
    Layers,
    Lora,
    Media,
    Outcome,
    Plan,
    Prompt,
    Report,
    Reset,
    Step,
    Traits,
    Work,
)
from cachelaw_spec.scheduler.profiles import host_snapshot
from caches import wrong_tiers
from caches.wrong_scheduler import WRONG, adapter_for
from support import hunt, quick_if

CONFIG = Config(1, 8, token_budget=8, max_requests=2, plans_in_flight=2, max_drafts=2)
FIRST = Arrive("a", Prompt((1, 2)), (3, 4, 5, 6), wrong_drafts=(2,))
START = Work("a", 0, 2, blocks=(1, 2), length=2)


@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_scheduler_is_caught_by_its_law(kind):
    finding, tally = hunt(adapter_for(kind), *WRONG[kind])
    assert finding, f"found only {list(tally.findings)}"


QUICK = ("RunsOnInACheckpoint", "NeverWaitsForAStore", "SortsOnlyTheTargets", "IgnoresAFailedLoad")


@pytest.mark.parametrize("fault", [quick_if(f.__name__ in QUICK, f) for f in wrong_tiers.WRONG])
def test_a_fault_of_state_or_transfers_is_caught_by_its_law(fault):
    finding, tally = hunt(wrong_tiers.adapter_for(fault), *wrong_tiers.WRONG[fault])
    assert finding, f"found only {list(tally.findings)}"


def test_every_law_has_a_wrong_scheduler():
    caught = {law for law, _ in (WRONG | wrong_tiers.WRONG).values()}
    caught.add("scheduler.calls-end")  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


def causes(*steps, config=CONFIG):
    recorded = (Recorded(FIRST, Outcome()), *(Recorded(*each) for each in steps))
    findings = check_history(CONTRACT, TRAITS, History("scheduler", config, recorded))
    return [finding.violation.cause for finding in findings]


def step(*work, report=None):
    return Step(), Outcome(plan=Plan(work), report=report)


def test_a_request_may_hit_what_a_later_one_in_the_same_plan_writes():
    twin = Arrive("b", Prompt((1, 2, 7)), (1,)), Outcome()
    hits = Work("b", 2, 1, blocks=(1, 2, 3), length=3)
    assert causes(twin, step(hits, START)) == []
    assert causes(twin, step(hits)) == ["never computed there"]


@pytest.mark.parametrize(
    ("full", "window", "found"),
    [
        ((1, 2, 5), (None, 4, 6), []),
        ((1, 2, 5), (None, None, 6), ["one group lacks it"]),
        ((1, 2, 5), (None, 2, 6), ["one group lacks it"]),
        ((None, 2, 5), (None, 4, 6), ["one group lacks it"]),
        ((1, 7, 5), (None, 8, 6), ["never computed there"]),
    ],
)
def test_a_hit_needs_all_of_full_attention_and_the_end_of_a_window(full, window, found):
    config = replace(CONFIG, layers=(Layers(), Layers("sliding", 2)))
    again = Arrive("b", Prompt((1, 2, 7)), (1,)), Outcome()
    hits = Work("b", 2, 1, blocks=full, length=3, other_blocks=(window,))
    first = replace(START, other_blocks=((3, 4),))
    assert causes(again, step(first, hits), config=config) == found


@pytest.mark.parametrize(("start", "found"), [(5, []), (6, ["not rolled back"])])
def test_the_worker_makes_up_for_rejections_that_are_in_flight(start, found):
    drafted = Work("a", 2, 1, drafts=2, blocks=(3, 4, 5))  # The second draft is wrong.
    ahead = step(Work("a", start, 1, blocks=(6,)), report=Report({"a": (4, 5)}))
    assert causes(step(START), step(drafted, report=Report({"a": (3,)})), ahead) == found


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([step(START, START)], "the request occurs twice"),
        ([step(replace(START, request="b"))], "the request has ended"),
        ([(Abort("a"), Outcome()), step(START)], "the request has ended"),
        ([step(replace(START, count=0))], "no tokens, or too many drafts"),
        ([step(replace(START, count=3))], "no such tokens"),
        ([step(replace(START, start=-1))], "no such tokens"),
        ([step(replace(START, count=1, drafts=1))], "no such tokens"),
        ([step(replace(START, other_blocks=((3,),)))], "no such group"),
        ([step(replace(START, blocks=(1, None)))], "too few slots"),
        ([step(replace(START, encode=(0,)))], "no such media item"),
        ([step(replace(START, length=10**9, count=10**9))], "no such tokens"),
        ([step(START, report=Report({"a": (3,)}, ("a",)))], "finished early"),
        ([step(START, report=Report({"a": (3, 4)}))], "never sampled"),
        ([step(START, report=Report({"b": (3,)}))], "to an ended request"),
        ([(Step(), Outcome(report=Report()))], "no plan"),
        ([(Step(), Outcome())], "stalls with drafts"),
        ([(Abort("a"), Outcome()), (Step(), Outcome(held_blocks=1))], "blocks"),
    ],
)
def test_an_impossible_answer_is_a_violation(steps, cause):
    assert causes(*steps) == [cause]


@pytest.mark.parametrize(
    ("config", "operation", "reason"),
    [
        ({}, Step(), "idle"),
        ({}, Abort("a"), "no live request"),
        ({}, Reset(preempts=True), "cannot preempt"),
        ({}, Arrive("a", Prompt((1,) * 8), (1,)), "fewer than 8"),
        ({}, Arrive("a", Prompt((1,)), ()), "each have tokens"),
        ({}, Arrive("a", Prompt((1,)), (1,), priority=1), "needs the setting"),
        ({}, Arrive("a", Prompt((0,), media=(Media("m", 0, 1),)), (1,)), "max_item_tokens"),
        ({"max_drafts": 1}, FIRST, "does not support max_drafts"),
        ({"plans_in_flight": 2}, FIRST, "2 plans in flight"),
        ({"layers": (Layers("sliding", 2),)}, FIRST, "no layout with the KV groups sliding"),
        ({"max_loras": 1}, FIRST, "does not support max_loras"),
        ({}, Arrive("a", Prompt((1,), lora=Lora("a", 1, "p")), (1,)), "needs the setting"),
    ],
)
def test_a_caller_is_told_what_it_may_not_do(config, operation, reason):
    state = CONTRACT.start(Config(1, 8, 8, 2, **config), Traits())
    assert reason in CONTRACT.why_invalid(state, operation)


@pytest.mark.parametrize(("token", "valid"), [(0, True), (2**31 - 2, True), (2**31 - 1, False)])
def test_a_token_leaves_room_for_one_more_in_an_int32(token, valid):
    state = CONTRACT.start(Config(1, 8, 8, 2), Traits())
    assert (CONTRACT.why_invalid(state, Arrive("a", Prompt((1,)), (token,))) is None) == valid


@pytest.mark.parametrize(("scope", "states"), [*zip(scopes_for(CONTRACT), (746, 803), strict=True)])
def test_a_scope_passes_with_its_number_of_states(scope, states):
    result = explore(CONTRACT, scope)
    assert (result.problems, result.verdict, result.states) == ([], "pass", states)


def test_the_tiered_scope_notices_a_transfer_that_pins_nothing(monkeypatch):
    transfer = host_snapshot.Transfer
    monkeypatch.setattr(host_snapshot, "Transfer", lambda *fields: transfer(*fields[:2], ()))
    result = explore(CONTRACT, scopes_for(CONTRACT)[1])
    assert set(result.findings) == {
        ("scheduler.transfers-are-undisturbed", "its source was overwritten"),
        ("scheduler.transfers-are-undisturbed", "its target was given away"),
        ("scheduler.failed-load-is-contained", "its blocks are read"),
    }


def test_the_fields_of_later_features_are_on_the_wire_only_when_used():
    hybrid = replace(CONFIG, layers=(Layers(), Layers("sliding", 2)))
    assert codec.encode(hybrid).keys() - codec.encode(CONFIG).keys() == {"layers"}
    outcome = Outcome(plan=Plan((START, replace(START, other_blocks=((3, 4),)))))
    data = codec.encode(outcome)
    assert ["other_blocks" in work for work in data["plan"]["work"]] == [False, True]
    assert codec.decode(data, Outcome) == outcome
