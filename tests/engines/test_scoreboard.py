"""The scoreboard's lists, what it makes of a run, and the histories that it has saved."""

import csv
import importlib

import pytest

from cachelaw.formats.histories import load_history
from cachelaw_spec import contracts
from scoreboard.catalogue import BUGS, CURRENT, FAULTS
from scoreboard.page import Scoreboard
from support import ROOT, cachelaw, program

FINDINGS = ROOT / "examples" / "findings"
LAWS = {law.name for contract in contracts().values() for law in contract.laws}
PUBLIC = ROOT.parent / "shared" / "facts" / "public-bugs.tsv"


def saved(fault):
    return FINDINGS / "histories" / f"{fault.name}.json"


@pytest.mark.skipif(not PUBLIC.exists(), reason="the list of public bugs is not beside the clone")
def test_every_public_bug_is_listed():
    rows = csv.DictReader(PUBLIC.read_text().splitlines(), delimiter="\t")
    assert sorted(row["url"] for row in rows) == sorted(bug.url for bug in BUGS)


@pytest.mark.parametrize("bug", [b for b in BUGS if b.beyond], ids=lambda bug: bug.wrong_cache)
def test_a_bug_out_of_reach_has_a_wrong_cache_that_its_law_must_catch(bug):
    module_name, name = bug.wrong_cache.split(".")
    module = importlib.import_module(f"caches.{module_name}")
    assert module.WRONG[getattr(module, name)][0] == bug.law


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_has_its_laws_its_history_and_a_script_without_cachelaw(fault):
    assert {pattern.partition(":")[0] for pattern in fault.shows_as} <= LAWS
    assert load_history(saved(fault))
    assert fault.name in (ROOT / "docs/engines/scoreboard.md").read_text()
    script = (FINDINGS / fault.script).read_text()
    assert "import cachelaw" not in script
    assert "from cachelaw" not in script


def result(engine, subject, finding, steps=1):
    law, _, cause = finding.partition(": ")
    findings = [{"cause": cause, "history": {"steps": [{}] * steps}}]
    return {
        "engine": engine,
        "subject": subject,
        "law": law,
        "verdict": "fail",
        "findings": findings,
    }


@pytest.fixture
def board():
    """As after a run that showed all that is listed, and nothing else."""
    reports = {engine: {"results": []} for engine in CURRENT}
    for fault in FAULTS:
        reports[fault.engine]["results"] += [
            result(fault.engine, fault.subject, fault.shows_as[0], steps) for steps in (5, 3)
        ]
    hunts = {(bug.url, bug.fixed): {"steps": 9000} for bug in BUGS if bug.fixed}
    found = {"steps": 1234, "seconds": 0.5, "history": {}}
    return Scoreboard(reports, hunts | {(bug.url, bug.buggy): found for bug in BUGS if bug.buggy})


def test_a_run_as_listed_has_no_problem_and_keeps_the_shortest_histories(board):
    tables = board.tables()
    assert board.problems == []
    assert [len(board.histories[fault.name]["steps"]) for fault in FAULTS] == [3] * len(FAULTS)
    assert "| 0.18.1: found | 0.5 | 1,234 | 0.19.0: absent in 9,000 steps |" in tables["bugs"]
    assert "| `media.rejection-is-harmless` | advisory | advice |  |" in tables["matrix"]


def test_a_miss_a_survivor_a_stranger_and_a_vanished_fault_are_each_a_problem(board):
    bug = BUGS[0]
    buggy, fixed = (bug.url, bug.buggy), (bug.url, bug.fixed)
    board.hunts |= {buggy: board.hunts[fixed], fixed: board.hunts[buggy]}
    elsewhere = result(
        "transformers", "synchronous", "prefix.calls-succeed: commit raised KeyError"
    )
    board.reports["transformers"]["results"] = [elsewhere]
    assert "0.18.1: **missed**" in board.tables()["bugs"]
    assert board.problems == [
        "unexplained in transformers, synchronous: prefix.calls-succeed: commit raised KeyError",
        "not found: transformers-cancellation",
        f"missed on 0.18.1: {bug.url}",
        f"still found on 0.19.0: {bug.url}",
    ]


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_saved_history_still_shows_its_fault(fault, tmp_path):
    command = program(fault.engine, CURRENT[fault.engine])
    done = cachelaw("replay", saved(fault), fault.engine, cwd=tmp_path, program=command)
    assert any(pattern in " ".join(done.output.split()) for pattern in fault.shows_as), done.output
