"""SGLang's whole scheduler process, serving the exact model."""

import json
import subprocess

import pytest

from caches.planted_sglang import FAULTS
from scoreboard.record import unexplained
from support import ROOT, check, program

pytestmark = pytest.mark.engine
long = pytest.mark.long


def check_sglang(folder, *flags):
    return check("sglang", *flags, cwd=folder, program=program("sglang", "1.0.1"))


def test_it_runs_in_a_process_that_has_loaded_the_prefix_adapters(tmp_path):
    flags = "--contract=engine", "--contract=prefix", "--subject=hicache", "--subject=rust-lru"
    done = check_sglang(tmp_path, *flags)
    assert (done.returncode, done.findings) == (0, {}), done.output
    assert done.results["engine.answer-is-exact"]["exercised"] > 100
    assert done.results["engine.hit-is-earned"]["verdict"] == "pass"


@long
@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_found_that_has_not_been_confirmed(tmp_path, seed):
    done = check_sglang(tmp_path, "--contract=engine", "--seed", seed)
    assert unexplained(done.report) == []
    assert [each["error"] for each in done.report["subjects"]] == [None] * 9


@long
@pytest.mark.parametrize(
    ("name", "ways"), [("sglang_hicache.py", 1), ("sglang_mamba.py", 2), ("sglang_mixed.py", 1)]
)
def test_a_finding_shows_without_cachelaw(name, ways):
    script = ROOT / "examples" / "findings" / name
    command = [*program("sglang", "1.0.1", "python"), script]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ok", "FAULT"] * ways


@pytest.fixture(scope="module")
def caught():
    """For each planted fault, the laws that a standard search saw broken."""
    command = [*program("sglang", "1.0.1", "python"), ROOT / "tests/caches/planted_sglang.py", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lines = map(json.loads, done.stdout.splitlines())
    return {name: {law for law, _cause in findings} for name, _histories, findings in lines}


@long
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(caught, name):
    assert f"engine.{FAULTS[name].law}" in caught[name]
