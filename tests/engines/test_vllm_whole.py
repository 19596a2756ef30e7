"""A whole vLLM under `engine`. `./dev engine vllm RELEASE` builds what a test needs."""

import json
import subprocess

import pytest

from cachelaw.engines import loads
from scoreboard.record import unexplained
from support import ROOT, cachelaw, check, program

EXACT = "engine.answer-is-exact"
FINDINGS = ROOT / "examples" / "findings"
PLANTED = {
    "table-is-overwritten": EXACT,
    "resumed-without-its-answer": EXACT,
    "window-is-one-short": EXACT,
    "state-of-the-wrong-column": EXACT,
    "no-copy-on-write": EXACT,
    "chunk-restarts-its-image": EXACT,
    "encoder-output-is-kept": "engine.everything-is-freed",
    "old-embeddings-are-served": EXACT,
    "row-keeps-its-adapter": EXACT,
    "store-is-not-awaited": EXACT,
    "load-is-reported-early": EXACT,
    "salt-is-dropped": "engine.hit-is-earned",
    "image-is-known-by-its-length": EXACT,
    "every-answer-is-the-first": "engine.answer-is-delivered",
    "first-answer-ends-the-stream": "engine.answer-is-delivered",
    "reset-spares-the-host": "engine.hit-is-earned",
    "finished-row-stays": "engine.everything-is-freed",
}


def first_findings(release, engine, seeds, laws):
    subjects = [f"{subject}={law}" for subject, law in laws.items()]
    script = ROOT / "tests" / "engines" / "first_findings.py"
    command = [*program("vllm", release, "python"), script, engine, str(seeds), *subjects]
    done = subprocess.run(command, capture_output=True, text=True, timeout=7200)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_whole_vllm_is_loaded_apart_from_its_classes():
    classes, whole = loads("vllm")
    assert whole == ("engine",)
    assert "prefix" in classes
    assert "engine" not in classes
    assert loads("vllm", ["engine", "keys"]) == [("keys",), ("engine",)]
    assert loads("vllm", ["engine"]) == [("engine",)]
    assert loads("vllm", ["keys"]) == [("keys",)]
    assert loads("reference") == [()]


@pytest.mark.engine
@pytest.mark.long
def test_a_client_gets_wrong_tokens_from_kv_that_was_never_computed():
    found = [finding for *_, finding in first_findings("0.35.0", "vllm", 10, {"sync": EXACT})]
    causes = "KV never computed", "KV lost or misplaced"  # The second, if another computed it.
    assert sum(found.count([EXACT, cause]) for cause in causes) >= 9


@pytest.mark.engine
def test_every_subject_answers_exactly_and_names_its_runner():
    script = ROOT / "tests" / "engines" / "whole_vllm_checks.py"
    done = subprocess.run([*program("vllm", "0.36.0", "python"), script], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert b"10 subjects of 0.36.0+StandaloneCPUModelRunner" in done.stdout


@pytest.mark.engine
@pytest.mark.long
def test_each_planted_fault_is_caught():
    engine = f"{ROOT / 'tests' / 'caches' / 'planted_vllm.py'}:ADAPTERS"
    found = first_findings("0.36.0", engine, 1, PLANTED)
    assert {name: finding and finding[0] for name, _, _, finding in found} == PLANTED


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
def test_every_finding_is_on_the_scoreboard(tmp_path, seed):
    flags = "--contract", "engine", "--seed", seed
    report = check("vllm", *flags, cwd=tmp_path, program=program("vllm", "0.36.0")).report
    for result in report["results"]:
        assert result["verdict"] != "error", result
        for finding in result["findings"]:
            name = f"{result['law']}: {finding['cause']}"
            assert result["law"] != EXACT or result["subject"] in ("sync", "async"), name
    assert unexplained(report) == []


@pytest.mark.engine
@pytest.mark.long
@pytest.mark.parametrize(("script", "faults"), [("vllm_stalls.py", 5), ("vllm_aborts.py", 1)])
def test_the_faults_show_without_cachelaw(script, faults):
    command = [*program("vllm", "0.36.0", "python"), FINDINGS / script]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["ok", "FAULT"] * faults


@pytest.mark.engine
@pytest.mark.long
def test_a_gpu_that_is_not_there_is_an_error(tmp_path):
    flags = "--contract", "engine", "--device", "cuda"
    done = cachelaw("check", "vllm", *flags, cwd=tmp_path, program=program("vllm", "0.36.0"))
    assert done.returncode == 3
    assert "--device cuda needs a GPU, and a full install of vLLM" in done.output


@pytest.mark.engine
@pytest.mark.long
def test_a_real_model_gives_the_tokens_of_transformers():
    script = ROOT / "tests" / "engines" / "real_model_checks.py"
    done = subprocess.run([*program("vllm", "0.36.0", "python"), script], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
