"""The real transformers. `./dev engine transformers 5.27.1` builds what the tests need."""

import subprocess

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine


@pytest.mark.parametrize(
    ("effort", "seed"),
    [("quick", 0), *(pytest.param("standard", seed, marks=pytest.mark.long) for seed in range(10))],
)
def test_only_a_cancellation_in_flight_breaks_a_law(tmp_path, effort, seed):
    flags = ("--contract", "prefix", "--effort", effort, "--seed", seed)
    done = check("transformers", *flags, cwd=tmp_path, program=program("transformers", "5.27.1"))
    others = {
        (each["subject"], each["law"], each["verdict"])
        for each in done.report["results"]
        if each["verdict"] not in ("pass", "unsupported")
    }
    assert (done.returncode, others) == (1, {("asynchronous", "prefix.calls-succeed", "fail")})
    assert list(done.findings) == [("prefix.calls-succeed", "commit raised KeyError")]


def test_the_findings_show_without_cachelaw():
    script = ROOT / "examples" / "findings" / "transformers_batching.py"
    command = [*program("transformers", "5.27.1", "python"), script]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [at for at, line in enumerate(lines) if line.startswith("FAULT")] == [1, 7, 9, 11]
    assert "KeyError" in lines[1]
    assert "got nothing" in lines[7]


@pytest.mark.parametrize(
    ("flags", "seed"),
    [
        (("--subject", "window", "--law", "engine.answer-is-exact"), 0),
        *(pytest.param(("--effort", "standard"), n, marks=pytest.mark.long) for n in range(10)),
    ],
)
def test_the_whole_engine_gives_exact_answers_and_has_no_other_faults(tmp_path, flags, seed):
    flags = ("--contract", "engine", "--seed", seed, *flags)
    done = check("transformers", *flags, cwd=tmp_path, program=program("transformers", "5.27.1"))
    assert done.results["engine.answer-is-exact"]["verdict"] == "pass"
    assert {cause for _, cause in done.findings} <= {"stalls", "step raised ValueError"}
