"""The scoreboard's lists, what it makes of a run, and the histories that it has saved."""

import csv
import importlib
import json
from dataclasses import replace

import msgspec
import pytest

from cachelaw.formats.histories import load_history
from cachelaw_spec import contracts
from scoreboard import catalogue, record
from scoreboard.catalogue import BUGS, CURRENT, FAULTS
from scoreboard.page import PAGE, Scoreboard
from support import ROOT, cachelaw, program

FINDINGS = ROOT / "examples" / "findings"
LAWS = {law.name for contract in contracts().values() for law in contract.laws}
PUBLIC = ROOT.parent / "shared" / "facts" / "public-bugs.tsv"


@pytest.mark.skipif(not PUBLIC.exists(), reason="the list of public bugs is not beside the clone")
def test_every_public_bug_is_listed():
    rows = csv.DictReader(PUBLIC.read_text().splitlines(), delimiter="\t")
    assert {row["url"] for row in rows} <= {bug.url for bug in BUGS}


@pytest.mark.parametrize("bug", [b for b in BUGS if b.wrong_cache], ids=lambda bug: bug.wrong_cache)
def test_a_bug_out_of_reach_has_a_wrong_cache_that_its_law_must_catch(bug):
    module_name, name = bug.wrong_cache.split(".")
    module = importlib.import_module(f"caches.{module_name}")
    assert module.WRONG[getattr(module, name)][0] == bug.law


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_has_its_laws_its_history_and_a_script_without_cachelaw(fault):
    assert {pattern.partition(":")[0] for pattern in fault.shows_as} <= LAWS
    assert load_history(fault.history)
    script = (FINDINGS / fault.script).read_text()
    assert "import cachelaw" not in script
    assert "from cachelaw" not in script


@pytest.fixture(scope="module")
def board():
    return Scoreboard.read()


def test_the_page_is_what_was_measured_and_the_lists_agree_with_it(board):
    assert list(board.problems()) == []
    assert board.page() == PAGE.read_text(), "run ./dev scoreboard --page"


def test_a_fault_says_its_harm_its_settings_and_who_reported_it(board):
    rows = board.tables()["faults"].splitlines()[2:]
    harms = list(dict.fromkeys(row.split(" | ")[0] for row in rows))
    assert harms == ["| wrong-data", "| crash", "| stall", "| leak", "| waste"]
    [served] = [row for row in rows if "vllm-kv-never-computed" in row]
    assert "`long_prefill_token_threshold` | Reported: [vllm 43569](" in served
    assert "| No report seen |" in next(row for row in rows if "vllm-ring-resumption" in row)
    assert "| Near [vllm 52306](" in next(row for row in rows if "vllm-whole-images" in row)


def test_a_miss_a_survivor_a_stranger_and_a_vanished_fault_are_each_a_problem(board):
    missed, survivor, unrun, *_ = BUGS
    hunts = {bug: hunt for bug, hunt in board.hunts.items() if bug != unrun} | {
        missed: record.Hunt(9000, steps_once_fixed=9000),
        survivor: msgspec.structs.replace(board.hunts[survivor], survives=True),
    }
    checks = [
        msgspec.structs.replace(each, subject="other") if each.engine == "transformers" else each
        for each in board.checks
    ]
    spoilt = replace(board, checks=checks, hunts=hunts)
    assert "0.18.1: **missed**" in spoilt.tables()["bugs"]
    assert set(spoilt.problems()) >= {
        "unexplained in transformers, other: prefix.calls-succeed: commit raised KeyError",
        "not found: transformers-cancellation",
        f"missed on 0.18.1: {missed.url}",
        f"still found on 0.31.0: {survivor.url}",
        f"not run: {unrun.url}",
    }


def report(subject, steps=3, waivers=(), **changes):
    """Of transformers, where every law passes but the one that its cancellation breaks."""
    origin = {"engine": "transformers", "version": CURRENT["transformers"] + "+Runner"}
    origin |= {"contract": "prefix", "subject": subject}
    finding = {"cause": "commit raised KeyError", "history": {"steps": [{}] * steps}}
    results = [
        origin | {"law": law.name, "verdict": "pass", "waivers": waivers, "findings": []}
        for law in contracts()["prefix"].laws
    ]
    [broken] = [each for each in results if each["law"] == "prefix.calls-succeed"]
    broken |= {"verdict": "fail", "findings": [finding]}
    subjects = [origin | {"histories": 5, "error": None}]
    run = {"effort": "standard", "seed": 0, "interrupted": False}
    return run | {"results": results, "subjects": subjects} | changes


@pytest.fixture
def kept_history(tmp_path, monkeypatch):
    """Nothing has been measured, and the cancellation's history would be kept here."""
    monkeypatch.setattr(record, "MEASURED", tmp_path)
    monkeypatch.setattr(catalogue, "ROOT", tmp_path)
    (tmp_path / "examples/findings/histories").mkdir(parents=True)
    return tmp_path / "examples/findings/histories/transformers-cancellation.json"


def test_a_report_replaces_its_own_subjects_and_longer_histories(kept_history):
    for subject, steps in ("asynchronous", 5), ("other", 1), ("asynchronous", 3):
        assert record.take(report(subject, steps))
    assert record.take(report("asynchronous", 4))
    assert [each.subject for each in record.read_checks()] == ["asynchronous", "other"]
    assert len(json.loads(kept_history.read_text())["steps"]) == 3


@pytest.mark.parametrize(
    "changes",
    [
        {"effort": "quick"},
        {"seed": 1},
        {"interrupted": True},
        {"results": [x for x in report("asynchronous")["results"] if x["findings"]]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_less_than_a_standard_search_gives_histories_and_no_verdicts(kept_history, changes):
    assert record.take(report("asynchronous", **changes)) == record.read_checks() == []
    assert kept_history.exists()


@pytest.mark.parametrize(("trait", "cell"), [(None, "adapter"), ("caller_guards_reset", "waived")])
def test_a_pass_that_is_not_the_engines_is_not_shown_as_one(kept_history, trait, cell):
    checks = record.take(report("asynchronous", waivers=[{"trait": trait}]))
    matrix = Scoreboard(checks, {}, {}).tables()["matrix"]
    assert f"| `prefix.reset-is-total` | safety | {cell} |" in matrix


def test_a_fault_explains_no_history_that_lacks_what_it_needs():
    [fault] = [each for each in FAULTS if each.name == "transformers-blocked-after-cancel"]
    history = record.read_history(fault)
    result = {"engine": "transformers", "version": fault.seen_on, "contract": "engine"}
    result |= {"subject": "fifo", "law": "engine.requests-finish"}
    stall = {"results": [result | {"findings": [{"cause": "stalls", "history": history}]}]}
    assert record.unexplained(stall) == []
    history["steps"] = [x for x in history["steps"] if x["operation"]["op"] != "abort"]
    assert [each.name for each in record.unexplained(stall)] == ["engine.requests-finish: stalls"]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_saved_history_has_what_its_fault_needs(fault):
    assert fault.may_be_in(record.read_history(fault))


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_saved_history_still_shows_its_fault(fault, tmp_path):
    command = program(fault.engine, fault.seen_on)
    done = cachelaw("replay", fault.history, fault.engine, cwd=tmp_path, program=command)
    assert fault.shows_as[0] in " ".join(done.output.split()), done.output
