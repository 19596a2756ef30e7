"""What every report says: the worst first, a fault once, a cycle once, and whose a pass is."""

import json
from dataclasses import dataclass, fields, replace
from xml.etree import ElementTree

import msgspec
import pytest

from cachelaw import Adapter
from cachelaw.formats.notation import as_text, history_lines
from cachelaw.reports import html, junit, terminal
from cachelaw.reports import json as json_report
from cachelaw.reports.faults import group_faults
from cachelaw.run import parcel
from cachelaw.run.results import Report, SubjectRun
from cachelaw.wire.client import connect
from cachelaw.wire.server import Server
from cachelaw_oracle import History, Step, Tally
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_spec import contracts
from cachelaw_spec.contract import trait
from cachelaw_spec.policy import Access, Config, Outcome, Remove
from caches import unruly
from caches.wrong_policy import ListLru, adapter_for


class AlwaysHits(ListLru):
    def access(self, op):
        return replace(super().access(op), hit=True)


class HitsAndHoards(AlwaysHits):
    def __init__(self, config):
        super().__init__(config)
        self.capacity = 100


class ClaimsTooMuch(ListLru):
    def access(self, op):
        return Outcome(hit=True, resident=frozenset("abc"))


def run_of(adapter, *histories, subject="s"):
    with connect((replace(adapter, engine="toy", subject=subject, profile=None),)) as [loaded]:
        run = SubjectRun(loaded, Tally())
        for operations in histories:
            checker = perform(loaded.subject, begin(loaded.subject, Config(1)), operations)
            run.tally.findings = checker.findings | run.tally.findings
            run.tally.exercised += checker.exercised
    return run


@pytest.fixture
def texts(capsys):
    def render(*runs):
        report = Report(0, "quick", list(runs))
        terminal.show_runs(runs, 0)
        terminal.show_findings(report)
        terminal.show_summary(report)
        return capsys.readouterr().out, junit.render(report), html.render(report)

    return render


def test_wrong_data_comes_before_a_crash_of_an_earlier_subject(texts):
    crash = run_of(unruly.raises, [Remove("a")], subject="first")
    wrong = run_of(adapter_for(AlwaysHits), [Access("a")], subject="second")
    [(law, _)] = wrong.tally.findings
    for text in texts(crash, wrong):
        assert 0 < text.index(f"FAIL {law}") < text.index("FAIL policy.calls-succeed")
        assert "wrong-data" in text
    results = json.loads(json_report.render(Report(0, "quick", [crash, wrong])))["results"]
    harms = [finding["harm"] for result in results for finding in result["findings"]]
    assert harms == ["wrong-data", "crash"]


def test_one_fault_under_several_laws_and_subjects_is_told_once(texts):
    runs = [run_of(adapter_for(ClaimsTooMuch), [Access("a")], subject=name) for name in "st"]
    assert len({law for law, _ in runs[0].tally.findings}) > 1
    [fault] = group_faults(runs)
    assert len(fault) == 2 * len(runs[0].tally.findings)
    for text in texts(*runs):
        assert text.count("access a") == 1
        assert all(text.count(f"{law}: {cause}") >= 2 for law, cause in runs[0].tally.findings)


def test_a_fault_is_not_put_beneath_one_that_only_happens_to_be_there():
    run = run_of(adapter_for(HitsAndHoards), [Access("a"), Access("b")])
    assert len(group_faults([run])) == len(run.tally.findings) == 2


def test_one_exception_from_two_places_is_two_faults():
    runs = [run_of(unruly.raises, [Remove("a")], subject=name) for name in "st"]
    assert len(group_faults(runs)) == 1
    [(identity, finding)] = runs[1].tally.findings.items()
    [step] = finding.history.steps
    steps = (replace(step, observation=replace(step.observation, where="elsewhere")),)
    runs[1].tally.findings[identity] = replace(finding, history=History("policy", Config(1), steps))
    assert len(group_faults(runs)) == 2


def test_a_cycle_is_printed_once_and_the_last_step_always():
    steps = [Step(Access(key), Outcome(resident=frozenset())) for key in "x" + "abc" * 25 + "ab"]
    history = History("policy", Config(1), tuple(steps))
    lines = [line.strip() for line in as_text(history_lines(history)).splitlines()]
    assert [line for line in lines[1:] if not line.startswith("->")] == [
        *("1. access x", "2. access a", "3. access b", "4. access c"),
        "steps 5 to 77 repeat steps 2 to 4",
        "78. access b",
    ]
    assert [row.number for row in html.sheet(history).rows] == [1, 2, 3, 4, 78]
    steps[40] = Step(Access("a"), Outcome(hit=True, resident=frozenset()))
    assert "41. access a" in as_text(history_lines(replace(history, steps=tuple(steps))))


LAW, REASON = "policy.capacity-holds", "Evict for it."


@dataclass(frozen=True)
class Lax(contracts()["policy"].traits):
    lax: bool = trait(False, "It may overflow.", duty=REASON, waives=(LAW,))


@pytest.mark.parametrize("words", ["waived", "adapter decides"])
def test_a_pass_that_is_not_the_engines_says_so(texts, words):
    decides = {} if words == "waived" else {LAW: REASON}
    run = run_of(replace(unruly.lru, decides=decides), [Access("a"), Access("b")])
    run = parcel.unpack(parcel.pack(run))
    if words == "waived":
        subject = replace(run.loaded.subject, traits=Lax(lax=True))
        run.loaded = replace(run.loaded, subject=subject)
    screen, xml, page = texts(run)
    for text in (screen, texts(run, run)[0], page):
        assert (f"1 {words}" in text, REASON in text) == (True, True)
    [case] = ElementTree.fromstring(xml).findall(f".//testcase[@name='{LAW}']/skipped")
    assert case.get("message").startswith(words)
    results = json.loads(json_report.render(Report(0, "quick", [run])))["results"]
    [result] = [each for each in results if each["waivers"]]
    assert (result["law"], result["verdict"]) == (LAW, "pass")
    assert result["waivers"] == [{"trait": "lax" if words == "waived" else None, "reason": REASON}]


@pytest.mark.parametrize("decides", [{"prefix.hit-is-sound": "all"}, {LAW: " "}])
def test_a_decision_names_a_law_of_the_contract_and_says_what_it_is(decides):
    with pytest.raises(ValueError, match="`decides`"):
        Adapter("policy", ListLru, decides=decides)


def test_an_adapter_that_decides_nothing_is_described_as_it_was_released():
    reply = msgspec.json.decode(Server([unruly.lru]).answer(b'{"call": "describe", "format": 1}'))
    assert "decides" not in reply["subjects"][0]


@pytest.mark.parametrize("contract", contracts().values(), ids=contracts())
def test_a_trait_waives_laws_of_its_own_contract(contract):
    waived = {law for each in fields(contract.traits) for law in each.metadata.get("waives", ())}
    assert waived <= {law.name for law in contract.laws}
