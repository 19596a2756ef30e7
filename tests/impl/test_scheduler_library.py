"""What the contract does not see of `cachelaw_impl.scheduler`: its order, tokens and errors."""

import pytest
import torch

from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_impl.prefix import MediaItem, UnknownRequestError
from cachelaw_impl.scheduler import Scheduler


def scheduler(num_blocks=8, tokens=8, requests=2, **limits):
    limits = SchedulerLimits(
        max_model_len=8, max_num_seqs=requests, max_num_batched_tokens=tokens, **limits
    )
    return Scheduler(Budget(limits, {"image": 2}, {"image": 2}), num_blocks, block_size=1)


def test_the_most_urgent_request_starts_first_and_the_least_is_preempted():
    engine = scheduler()
    for name, priority in (("late", 2), ("low", 1), ("high", 0)):
        engine.add(name, [priority] * 4, 4, priority=priority)
    assert [work.request for work in engine.schedule().work] == ["high", "low"]
    engine.update({"high": [5], "low": [6]})
    plan = engine.schedule()
    assert ([(work.request, work.tokens) for work in plan.work], plan.dropped) == (
        [("high", (5,))],
        ("low",),
    )


def test_drafts_are_cut_to_the_budget_and_accepted_ones_are_not_computed_again():
    engine = scheduler(tokens=3)
    engine.add("r", [1], 6)
    engine.schedule()
    engine.update({"r": [2]}, drafts={"r": [3, 9, 9]})
    [work] = engine.schedule().work
    assert (work.start, work.tokens, work.drafts) == (1, (2,), (3, 9))
    assert engine.update({"r": [3, 4]}) == {"r": ((3, 4), False)}
    [work] = engine.schedule().work
    assert (work.start, work.tokens, work.drafts) == (3, (4,), ())


def test_an_item_is_encoded_once_for_all_who_need_it():
    engine, image = scheduler(), MediaItem("cat", 1, 2)
    engine.add("a", [1, 0, 0], 1, media=[image])
    engine.add("b", [2, 0, 0], 1, media=[image])
    assert [work.encode for work in engine.schedule().work] == [{0: image}, {}]


def test_an_identifier_with_another_length_is_another_item():
    engine = scheduler()
    engine.add("a", [0, 0], 1, media=[MediaItem("cat", 0, 2)])
    engine.add("b", [0, 0], 1, media=[MediaItem("cat", 0, 1)])
    assert [len(work.encode) for work in engine.schedule().work] == [1, 1]


def test_a_name_that_is_used_again_does_not_get_the_old_sample():
    engine = scheduler()
    engine.add("r", [1], 1)
    engine.schedule()
    engine.abort("r")
    engine.add("r", [2], 1)
    assert engine.schedule().dropped == ("r",)
    assert engine.update({"r": [7]}) == {}
    assert engine.update({"r": [8]}) == {"r": ((8,), True)}


def test_items_keep_the_numbers_that_the_caller_gave_them():
    engine, items = scheduler(), [MediaItem("dog", 2, 2), MediaItem("cat", 0, 2)]
    engine.add("r", [0] * 4, 1, media=items)
    assert engine.schedule().work[0].encode == dict(enumerate(items))


@pytest.mark.parametrize(("stops", "sample"), [([9], torch.tensor([9])), (torch.tensor([9]), [9])])
def test_a_stop_token_in_a_tensor_stops(stops, sample):
    limits = SchedulerLimits(max_model_len=8, max_num_seqs=1, max_num_batched_tokens=8)
    engine = Scheduler(Budget(limits, {}), 1, stop_tokens=stops)
    engine.add("r", [1], 4)
    engine.schedule()
    assert engine.update({"r": sample}) == {"r": ((9,), True)}


def test_what_can_never_run_is_refused():
    engine = scheduler()
    assert not engine.add("long", range(8), 1)
    assert not engine.add("large", [0] * 4, 1, media=[MediaItem("cat", 0, 3)])
    assert not engine.has_work


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda engine: engine.add("r", [1], 1), ValueError, "already there"),
        (lambda engine: engine.add("s", [], 1), ValueError, "at least one token"),
        (lambda engine: engine.add("s", [-1], 1), ValueError, "token"),
        (lambda engine: engine.add("s", [1], 0), ValueError, "max_tokens"),
        (lambda engine: engine.add("s", [0], 1, media=[MediaItem("a", 3, 1)]), ValueError, "media"),
        (lambda engine: engine.abort("s"), UnknownRequestError, "no request"),
        (lambda engine: engine.update({}), ValueError, "one token more"),
        (lambda engine: engine.update({"r": [1, 2]}), ValueError, "accepted drafts"),
        (lambda engine: engine.update({"r": [-1]}), ValueError, "token"),
        (lambda engine: engine.update({"r": [1]}, {"r": [-1]}), ValueError, "token"),
        (lambda engine: engine.update({"r": [1]}, {"r": None}), TypeError, "not iterable"),
        (lambda _engine: scheduler(requests=0, strict=False), ValueError, "max_num_seqs"),
        (lambda _engine: scheduler().update({}), ValueError, "no plan"),
        (lambda _engine: scheduler(num_blocks=7), ValueError, "does not fit"),
        (lambda _engine: scheduler(chunked_prefill=False), ValueError, "chunked_prefill"),
    ],
)
def test_misuse_raises_and_changes_nothing(misuse, error, words):
    engine = scheduler()
    engine.add("r", [0, 0], 1, media=[MediaItem("cat", 0, 2)])
    engine.schedule()
    with pytest.raises(error, match=words):
        misuse(engine)
    assert engine.update({"r": [5]}) == {"r": ((5,), True)}
    assert engine.schedule().work == ()


def test_a_request_waits_until_its_adapter_has_room():
    limits = SchedulerLimits(max_model_len=8, max_num_seqs=3, max_num_batched_tokens=8)
    engine = Scheduler(Budget(limits, {}, {}), 8, 1, max_loras=1)
    for name, lora in (("a", "x"), ("b", None), ("c", "y")):
        engine.add(name, [1, 2], 1, lora=lora)
    assert [(work.request, work.lora) for work in engine.schedule().work] == [
        ("a", "x"),
        ("b", None),
    ]
    engine.update({"a": [3], "b": [3]})
    assert [(work.lora, work.start) for work in engine.schedule().work] == [("y", 0)]


def test_the_longest_request_must_fit_in_every_group():
    limits = SchedulerLimits(max_model_len=8, max_num_seqs=1, max_num_batched_tokens=8)
    with pytest.raises(ValueError, match="does not fit 15 blocks of 1"):
        Scheduler(Budget(limits, {}, {}), 15, 1, windows=(None, 4))


def test_the_host_tier_brings_a_prefix_back_and_survives_a_failed_store():
    """The contract's histories fail only loads."""
    limits = SchedulerLimits(max_model_len=6, max_num_seqs=1, max_num_batched_tokens=6)
    engine = Scheduler(Budget(limits, {}, {}), num_blocks=3, block_size=2, host_blocks=8)

    def serve(tokens, stores_succeed=True):
        starts = []
        engine.add("r", tokens, 1)
        while engine.has_work:
            plan = engine.schedule()
            starts += [work.start for work in plan.work]
            ended = {job.number: True for job in plan.loads}
            ended |= {job.number: stores_succeed for job in plan.stores}
            engine.update({"r": [7]}, ended=ended)
        return starts

    texts = [[token] * 5 for token in (1, 2)]
    assert [serve(texts[0], stores_succeed=False), serve(texts[1])] == [[0], [0]]
    assert [serve(text) for text in texts * 2] == [[0], [4], [4], [4]]
    assert engine.held_host_blocks == 0
