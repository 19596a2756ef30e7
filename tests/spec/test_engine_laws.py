"""The `engine` contract: its wrong engines, its right ones, and the judge on written answers."""

from dataclasses import replace

import pytest

from cachelaw.engines import load_adapters
from cachelaw.formats.histories import load_history
from cachelaw_oracle import History, check_history, search
from cachelaw_oracle import Step as Recorded
from cachelaw_oracle.core.checker import rerun
from cachelaw_oracle.search.shrink import shrink
from cachelaw_spec.engine import (
    CONTRACT,
    Abort,
    ChangeWeights,
    Config,
    Layer,
    LoadAdapter,
    Lora,
    Media,
    Outcome,
    Output,
    Prompt,
    Read,
    Reset,
    Send,
    Step,
    Traits,
    UnloadAdapter,
)
from cachelaw_spec.kv import exact, followed_by
from caches import wrong_engine
from caches.wrong_engine import WRONG, adapter_for
from support import ROOT, hunt, quick_if, subject_of

CONFIG, PROMPT = Config(2, 8, token_budget=8, max_requests=2), Prompt((3, 4, 5, 6, 7))
TRAITS = replace(CONTRACT.profiles["unbounded"].traits, reset_preempts=True)
ANSWER = exact.answer(TRAITS.layers, PROMPT, 3)
LORA = Lora("a", 1, "x")


@pytest.mark.parametrize("kind", [quick_if(n % 3 == 0, kind) for n, kind in enumerate(WRONG)])
def test_a_wrong_engine_is_caught_by_its_law_and_cause(kind):
    finding, tally = hunt(adapter_for(kind), *WRONG[kind])
    assert finding, f"found only {list(tally.findings)}"


def test_every_law_has_a_wrong_engine():
    caught = {law for law, _ in WRONG.values()} | {"engine.calls-end"}  # See caches/universal.
    assert caught == {law.name for law in CONTRACT.laws}


RIGHT = [*load_adapters("reference_torch", ["engine"]), adapter_for(wrong_engine.Hybrid)]


@pytest.mark.parametrize("adapter", [quick_if(not n, each) for n, each in enumerate(RIGHT)])
def test_a_right_engine_passes_with_every_law_exercised(adapter):
    subject = subject_of(adapter)
    laws = [law.name for law in filter(subject.supports, CONTRACT.laws)]

    def is_enough(tally):
        return tally.findings or (tally.histories >= 15 and all(map(tally.exercised.get, laws)))

    tally = search(subject, watch=is_enough, shrinks=False)
    assert tally.findings == {}
    assert [law for law in laws if not tally.exercised[law]] == []


def test_our_scheduler_plans_again_when_its_first_try_evicts_part_of_the_hit():
    history, name = load_history(ROOT / "tests/data/shortened-hit.json")
    [adapter] = [each for each in RIGHT if each.subject == name]
    assert rerun(subject_of(adapter), history) == {}


@pytest.mark.thorough
def test_a_wrong_token_shrinks_and_says_whose_kv_was_read():
    kind = wrong_engine.SharesAcrossImages
    finding = shrink(subject_of(adapter_for(kind)), hunt(adapter_for(kind), *WRONG[kind])[0])
    first, _ = [each for each in finding.history.operations if isinstance(each, Send)]
    assert f"layer 0 read the KV of {first.request}'s position" in finding.violation.observed


def causes(*steps):
    recorded = (Recorded(Send("a", PROMPT, 3), Outcome()), *(Recorded(*each) for each in steps))
    findings = check_history(CONTRACT, TRAITS, History("engine", CONFIG, recorded))
    return [finding.violation.cause for finding in findings]


def told(*output, request="a", reads=(), **more):
    return Step(), Outcome(outputs=(Output(request, *output, **more),), reads=reads)


def done(operation):
    return operation, Outcome()


IDLE = Step(), Outcome(idle=True)
NEWER = exact.answer(TRAITS.layers, followed_by(PROMPT, ANSWER[:1]), 2, weights=1)
CHANGE = done(ChangeWeights(1, preempts=True))


@pytest.mark.parametrize(
    "steps",
    [
        [told(ANSWER), told((), True), IDLE],
        [done(Abort("a")), told(ANSWER[:1]), told((), True), IDLE],
        [done(Abort("a")), IDLE],
        [CHANGE, told(ANSWER[:1]), told(NEWER, True)],
        [done(Send("b", PROMPT)), done(Abort("b")), done(Reset(True)), told(ANSWER, True, 4)],
        [done(Send("b", followed_by(PROMPT, ANSWER))), told((), False, 7, request="b")],
        [told(ANSWER, True, reads=(Read(9, -1, (), ()),))],
    ],
)
def test_what_a_right_engine_may_do(steps):
    assert causes(*steps) == []


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([told(ANSWER[:1] * 2)], "wrong token"),
        ([told(ANSWER[1:], reads=(Read(0, 4, (1,), (2**70,) * 5),))], "wrong token"),
        ([told(ANSWER[:1]), CHANGE, told(NEWER[:1]), told(ANSWER[2:])], "wrong token"),
        ([told(ANSWER, request="b")], "to nobody"),
        ([told(ANSWER, answer=1)], "to nobody"),
        ([told((*ANSWER, 3))], "too long"),
        ([told(ANSWER[:2], True)], "finished early"),
        ([told(ANSWER, True), told((), True)], "after its finish"),
        ([told(ANSWER), IDLE], "idle too soon"),
        ([told(ANSWER, True), *[(Step(), Outcome())] * 17], "never idle"),
        ([(Step(), Outcome())] * 41, "stalls"),
        ([told(ANSWER, True, 2)], "nobody sent those tokens"),
        ([told(ANSWER, True, 6)], "no such tokens"),
        ([done(Send("b", replace(PROMPT, salt="s"))), told(ANSWER, True, 2)], "differs in salt"),
        ([done(Abort("a")), (Step(), Outcome(idle=True, held={"states": 1}))], "states"),
    ],
)
def test_an_impossible_answer_is_a_violation(steps, cause):
    assert causes(*steps) == [cause]


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (Step(), "idle"),
        (Abort("a"), "no abort"),
        (Reset(), "no reset"),
        (Send("a", Prompt((3,) * 15), 2), "at most 16"),
        (Send("a", Prompt((2,))), "3 to 255"),
        (Send("a", Prompt((3,), salt="s")), "`salt`"),
        (Send("a", PROMPT, answers=2), "`several_answers`"),
        (Send("a", PROMPT, priority=1), "needs the setting"),
        (Send("a", Prompt((0,), media=(Media("m", 0, 1),))), "max_item_tokens"),
        (Send("a", replace(PROMPT, lora=LORA)), "not loaded"),
        (UnloadAdapter(LORA), "only an adapter that is loaded"),
        (LoadAdapter(Lora("a", 0, "x")), "positive id"),
    ],
)
def test_a_caller_is_told_what_it_may_not_do(operation, reason):
    assert reason in CONTRACT.why_invalid(CONTRACT.start(CONFIG, Traits(lora=True)), operation)


def test_the_exact_model_keeps_its_answers():
    """Other languages implement it from its page, and saved histories hold its tokens."""
    layers = (Layer(), Layer("sliding", 2), Layer("chunked-local", 4), Layer("state"))
    prompt = Prompt((3, 0, 0, 4), lora=LORA, media=(Media("m", 1, 2),))
    assert exact.mix(1, 2) == 16178617
    assert exact.answer(layers, prompt, 4) == (201, 197, 57, 239)
    assert exact.answer(layers, prompt, 4, weights=1) == (108, 197, 171, 142)


@pytest.mark.parametrize(("steps", "expected"), [(17, []), (41, ["never idle"])])
def test_a_second_tier_has_time_to_store_what_has_ended(steps, expected):
    sent = (Send("a", PROMPT, 3), Outcome())
    recorded = [sent, told(ANSWER, True), *[(Step(), Outcome())] * steps]
    history = History("engine", CONFIG, tuple(Recorded(*each) for each in recorded))
    findings = check_history(CONTRACT, replace(TRAITS, host_tier=True), history)
    assert [finding.violation.cause for finding in findings] == expected
