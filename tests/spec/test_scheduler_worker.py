"""The worker that the `scheduler` judge plays, on written plans: states, transfers and tables."""

from dataclasses import replace

import pytest

from cachelaw.adapters.scheduler_device import Device
from cachelaw_oracle import History, check_history
from cachelaw_oracle import Step as Recorded
from cachelaw_spec.scheduler import (
    CONTRACT,
    Abort,
    Action,
    Arrive,
    Checkpoint,
    Config,
    Layers,
    Outcome,
    Plan,
    Prompt,
    Report,
    Step,
    Traits,
    Work,
)

TRAITS = Traits(
    drafts=True,
    layouts=(("state",),),
    state=True,
    transfers=("host", "peer"),
    slow_transfers=True,
    loads_fail=True,
    sessions=True,
)
PLAIN = Config(2, 8, token_budget=8, max_requests=3, max_drafts=1, host_blocks=4)
RECURRENT = replace(PLAIN, layers=(Layers("state"),))
A = Arrive("a", Prompt((1, 2, 3)), (4, 5, 6, 7))
B, C = replace(A, request="b"), Arrive("c", Prompt((7, 7, 7)), (1, 1))
FIRST = Work("a", 0, 3, blocks=(1, 2), length=3)


def step(*work, before=(), after=(), **report):
    return Step(), Outcome(plan=Plan(work, before=before, after=after), report=Report(**report))


def causes(config, *steps, arrivals=(A, B, C)):
    pairs = (*((each, Outcome()) for each in arrivals), *steps)
    history = History("scheduler", config, tuple(Recorded(*pair) for pair in pairs))
    return [each.violation.cause for each in check_history(CONTRACT, TRAITS, history)]


def hit(*blocks):
    return Work("b", 2, 1, blocks=blocks, length=3)


@pytest.mark.parametrize(
    ("block", "found"),
    [(1, []), (2, ["too many tokens"]), (5, ["not there"]), (None, ["not there"])],
)
def test_a_hit_starts_from_the_state_that_a_move_left_behind(block, found):
    chunks = step(Work("a", 0, 2, blocks=(1,), length=3)), step(Work("a", 2, 1, blocks=(2,)))
    assert causes(RECURRENT, *chunks, step(hit(block, 3))) == found


@pytest.mark.parametrize(("tokens", "found"), [(2, []), (1, ["too few tokens"])])
def test_a_checkpoint_is_left_in_the_middle_of_a_chunk(tokens, found):
    whole = replace(FIRST, blocks=(None, 2), checkpoints=(Checkpoint(0, tokens, 1),))
    assert causes(RECURRENT, step(whole), step(hit(1, 3))) == found


def test_a_state_cannot_be_hit_in_the_step_that_computes_it():
    assert causes(RECURRENT, step(Work("a", 0, 2, blocks=(1,), length=3), hit(1, 3))) == [
        "not there"
    ]


@pytest.mark.parametrize(("wrong", "start"), [((), 5), ((1,), 4)])
def test_a_state_goes_on_from_its_last_accepted_draft_and_leaves_the_boundary(wrong, start):
    drafted, on = Work("a", 3, 1, drafts=1, blocks=(3, 4)), Work("a", start, 1)
    at_boundary = Work("b", 4, 1, blocks=(None, 2, 5), length=5)
    arrivals = replace(A, wrong_drafts=wrong), Arrive("b", Prompt((1, 2, 3, 4, 8)), (1,))
    steps = step(FIRST), step(drafted), step(on, at_boundary)
    assert causes(RECURRENT, *steps, arrivals=arrivals) == []


@pytest.mark.parametrize(
    ("copies", "found"),
    [([((1,), (3,)), ((3,), (4,))], []), ([((1, 3), (3, 4))], ["never computed there"])],
)
def test_a_batch_of_copies_reads_before_it_writes(copies, found):
    before = tuple(Action("copy", *each) for each in copies)
    assert causes(PLAIN, step(FIRST), step(hit(4, 5), before=before)) == found


STORE, LAND, FAIL = Action("store", (1,), (0,)), Action("land"), Action("fail")
LOAD, ZERO = Action("load", (0,), (3,), requests=("b",)), Action("zero", targets=(1,))


@pytest.mark.parametrize(
    ("actions", "found"),
    [
        ((STORE, LAND, ZERO, LOAD, LAND), []),
        ((STORE, ZERO, LAND, LOAD, LAND), ["its source was overwritten"]),
        ((ZERO, STORE, LAND, LOAD, LAND), ["other KV"]),
        ((STORE, LAND, LOAD), ["read before it lands"]),
        ((STORE, LAND, LOAD, FAIL), ["its blocks are read"]),
        ((STORE, STORE), ["no such action"]),
        ((LAND,), ["no such action"]),
        ((Action("copy", (1,)),), ["no such action"]),
        ((Action("receive", requests=("b",), positions=(0, 2), tables=((3,),)), LAND), []),
        (
            (Action("receive", requests=("c",), positions=(0, 2), tables=((3,),)), LAND),
            ["other KV"],
        ),
    ],
)
def test_a_transfer_reads_its_source_when_it_lands(actions, found):
    assert causes(PLAIN, step(FIRST), step(hit(3, 4), before=actions)) == found


def test_a_spoilt_store_that_nobody_loads_is_no_fault():
    assert causes(PLAIN, step(FIRST, after=(STORE, ZERO, LAND))) == []


def test_a_late_load_spoils_the_next_owner_of_its_block():
    other = step(Work("c", 0, 3, blocks=(3, 4), length=3), after=(LAND,))
    steps = step(FIRST, after=(STORE, LAND, LOAD)), (Abort("b"), Outcome()), other
    assert causes(PLAIN, *steps) == []
    assert causes(PLAIN, *steps, step(Work("c", 3, 1))) == ["its target was given away"]


@pytest.mark.parametrize(("meanwhile", "found"), [((), []), ((ZERO,), ["other KV is sent"])])
def test_a_peer_reads_what_it_is_sent(meanwhile, found):
    send = Action("send", requests=("a",), positions=(0, 3), tables=((1, 2),))
    assert causes(PLAIN, step(FIRST, after=(send, *meanwhile, LAND))) == found


@pytest.mark.parametrize(
    ("allowed", "failed", "found"),
    [(True, "b", []), (False, "b", ["not recomputed"]), (True, "c", ["another request fails"])],
)
def test_only_the_request_of_a_failed_load_ends_with_an_error(allowed, failed, found):
    config = replace(PLAIN, fails_requests=allowed)
    assert causes(config, step(after=(LOAD, FAIL), failed=(failed,))) == found


def test_an_ended_request_may_run_on_for_one_plan():
    steps = step(FIRST), (Abort("a"), Outcome()), step(Work("a", 3, 1))
    assert causes(PLAIN, *steps) == []
    assert causes(PLAIN, *steps, step(Work("a", 4, 1, blocks=(3,)))) == ["the request has ended"]


def test_a_sessions_last_sample_cannot_be_hit_once_it_is_replaced():
    session = replace(A, answer=(4,), session=True)
    more = Arrive("more", Prompt((1, 2, 3, 7)), (1,), session=True, takes_over="a")
    steps = (
        step(FIRST, tokens={"a": (4,)}, finished=("a",)),
        (more, Outcome()),
        step(Work("more", 3, 1, blocks=(1, 2), length=4)),
        step(Work("b", 4, 1, blocks=(1, 2, 3), length=5)),
    )
    arrivals = session, Arrive("b", Prompt((1, 2, 3, 4, 5)), (1,))
    assert causes(PLAIN, *steps, arrivals=arrivals) == ["replaced by a session's input"]


def test_a_device_ends_a_stream_in_order_and_other_transfers_as_the_step_says():
    device = Device()
    device.begin(Step(slow=(0,), fails=(2, 3)))
    device.store("first", [(1, 1)], stream="stores")
    device.store("second", [(2, 2)], stream="stores")
    device.load("load", [(3, 3)], ["a"])
    device.store("alone", [(4, 4)])
    assert device.poll() == [("load", False), ("alone", True)]
    device.wait(["second"])
    assert device.poll() == [("first", True), ("second", True)]
