"""A whole vLLM under `engine`. `./dev engine vllm RELEASE` builds what a test needs."""

import json
import subprocess

import pytest

from cachelaw.engines import loads
from support import ROOT, program

EXACT = "engine.answer-is-exact"


def first_findings(release, engine, seeds, *subjects):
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
    found = [finding for *_, finding in first_findings("0.35.0", "vllm", 10, "sync")]
    assert found.count([EXACT, "KV never computed"]) >= 9
