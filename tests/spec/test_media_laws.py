from dataclasses import replace

import pytest

from cachelaw.adapters.media_payloads import MAX_UNITS, capacity_bytes, label_of, payload_of
from cachelaw_oracle import search
from cachelaw_oracle.contracts.media.moves import whole
from cachelaw_oracle.contracts.media.scopes import SCOPES
from cachelaw_oracle.contracts.media.simplify import simplify
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_oracle.explore.explorer import explore
from cachelaw_oracle.search.shrink import shrink, simpler_fault
from cachelaw_spec.media import (
    CONTRACT,
    DAMAGED,
    Config,
    Deliver,
    Finish,
    Item,
    Reject,
    Reset,
    Resume,
    Run,
    Send,
    Traits,
)
from caches.wrong_media import (
    WRONG,
    EvictsItsOwnHit,
    ForgetsOneSenderForAnother,
    KeepsACopyForEachSender,
    Mirror,
    SenderHitKeepsItsPlace,
    Slots,
    TakesClientKeys,
    adapter_for,
)
from support import hunt, subject_of


def run(adapter, config, *operations):
    subject = subject_of(adapter)
    return perform(subject, begin(subject, config), operations)


@pytest.mark.parametrize("cache", WRONG)
def test_a_wrong_pair_is_caught_by_its_law(cache):
    finding, _ = hunt(adapter_for(cache), *WRONG[cache])
    assert finding


def test_every_law_has_a_wrong_pair():
    caught = {law for law, _ in WRONG.values()} | {"media.calls-end"}  # See test_supervision.
    assert caught == {law.name for law in CONTRACT.laws}


@pytest.mark.parametrize("cache", [Mirror, TakesClientKeys, Slots, KeepsACopyForEachSender])
def test_a_right_pair_is_not_flagged(cache):
    tally = search(subject_of(adapter_for(cache)), effort="quick")
    assert tally.steps
    assert tally.findings == {}


@pytest.mark.parametrize(("capacity", "must_reuse"), [(1, False), (2, True)])
def test_another_senders_copy_may_displace_an_item(capacity, must_reuse):
    sends = Send("r1", ("a",)), Send("r2", ("a",), sender=1), Send("r3", ("a",))
    steps = [step for send in sends for step in whole(send)]
    assert not run(adapter_for(KeepsACopyForEachSender), Config(capacity), *steps).findings
    forgets = run(adapter_for(ForgetsOneSenderForAnother), Config(capacity), *steps)
    assert bool(forgets.findings) == must_reuse


def test_one_exception_is_two_findings_if_only_one_request_fits():
    def cause(capacity, held, wanted):
        sends = Send("r1", tuple(held)), Send("r2", tuple(wanted))
        [(_, cause)] = run(adapter_for(EvictsItsOwnHit), Config(capacity), *sends).findings
        return cause

    assert cause(2, "ab", "ca") == "send raised AssertionError"
    assert cause(1, "a", "ba") == "send raised AssertionError, with a request over the capacity"


def test_an_event_that_does_not_matter_makes_no_finding_of_its_own():
    adapter = adapter_for(SenderHitKeepsItsPlace)
    subject = subject_of(adapter)
    steps = [step for n, key in enumerate("abacb") for step in whole(Send(f"r{n}", (key,)))]
    steps.remove(Run("r0"))
    [finding] = run(adapter, Config(2), *steps).findings.values()
    assert finding.violation.cause == "missed, after an abort"
    while simpler := simpler_fault(subject, shrink(subject, finding)):
        assert simpler.identity != finding.identity  # Or the search would drop both.
        finding = simpler
    assert finding.violation.cause == "missed"


def test_a_late_rejection_is_tried_as_an_early_one():
    send = Send("r1", ("a",))
    assert (Config(2), (send, Reject("r1"))) in simplify(Config(2), (send, Reject("r1", late=True)))


SENT = Send("r1", ("a",))


@pytest.mark.parametrize(
    ("traits", "operations", "reason"),
    [
        ({}, [SENT, SENT], "the name r1 has been used"),
        ({}, [Send("r1", ("a",), sender=1)], "no sender 1"),
        ({}, [SENT, Run("r1")], "r1 is sent, not delivered"),
        ({}, [Finish("r1")], "r1 is unknown"),
        ({}, [SENT, Deliver("r1"), Reject("r1")], "r1 is delivered, not sent"),
        ({}, [SENT, Send("r2", ("a",)), Deliver("r2")], "r1 was sent first"),
        ({}, [SENT, Reset()], "in flight"),
        ({"rejects": False}, [SENT, Reject("r1")], "no `reject`"),
        ({"resumes": False}, [*whole(SENT)[:3], Resume("r1")], "no `resume`"),
        ({"modalities": False}, [Send("r1", ("a", "v"))], "one modality"),
    ],
)
def test_a_caller_keeps_to_the_stages_and_traits(traits, operations, reason):
    adapter = replace(adapter_for(Slots), traits=Traits(**traits))
    checker = run(adapter, Config(2, items=(Item("v", modality="video"),)), *operations[:-1])
    assert reason in checker.why_invalid(operations[-1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: Config(0),
        lambda: Config(1, max_item=0),
        lambda: Config(1, items=(Item("a"), Item("a", 2))),
        lambda: Item("a", size=0),
        lambda: Send("r1", ()),
        lambda: Send("r1", ("a@b",)),
        lambda: capacity_bytes(Config(MAX_UNITS + 1)),
    ],
)
def test_what_cannot_be_meant_is_refused(make):
    with pytest.raises(ValueError, match=r"at least|at most|twice|letters"):
        make()


def test_a_payload_tells_whether_it_is_whole():
    config = Config(2, items=(Item("a", size=2),))
    payload = payload_of("a@r1", config)
    assert label_of(payload, config) == "a@r1"
    spoilt = payload[:-1], payload[:-1] + b"?", payload[:9000] + payload_of("b@r1", config), b""
    assert {label_of(each, config) for each in spoilt} == {DAMAGED}


STATES = {"directed": 6611, "replayed": 1597, "replayed-with-modalities": 151}


@pytest.mark.parametrize("scope", [s for s in SCOPES if not s.deep], ids=lambda scope: scope.name)
def test_a_scope_holds_with_its_known_states(scope):
    result = explore(CONTRACT, scope)
    assert (result.verdict, result.states) == ("pass", STATES[scope.name])
