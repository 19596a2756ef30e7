"""vLLM's real schedulers. `./dev engine vllm RELEASE` builds what a test needs."""

import subprocess

import pytest

from scoreboard.record import unexplained
from support import ROOT, cachelaw, check, program

pytestmark = pytest.mark.engine
NEVER_COMPUTED = ("scheduler.hit-is-computed", "never computed there")


def search(tmp_path, release, *flags):
    done = check(
        "vllm", "--contract", "scheduler", *flags, cwd=tmp_path, program=program("vllm", release)
    )
    assert unexplained(done.report) == []
    return done


def test_kv_that_was_never_computed_is_found(tmp_path):
    flags = ("--subject", "sync", "--law", NEVER_COMPUTED[0], "--effort", "standard")
    assert NEVER_COMPUTED in search(tmp_path, "0.35.0", *flags).findings


@pytest.mark.long
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("release", ["0.35.0", "0.36.0"])
def test_nothing_is_found_that_has_not_been_confirmed(tmp_path, release, seed):
    done = search(tmp_path, release, "--effort", "standard", "--seed", seed)
    assert NEVER_COMPUTED in done.findings
    assert {each["verdict"] for each in done.report["results"]} == {"pass", "fail", "unsupported"}


@pytest.mark.parametrize(
    ("name", "release", "wrong", "controls"),
    [
        ("vllm_state.py", "0.35.0", 8, 8),
        ("vllm_tiers.py", "0.35.0", 10, 9),
        pytest.param("vllm_state.py", "0.36.0", 10, 11, marks=pytest.mark.long),
        pytest.param("vllm_tiers.py", "0.36.0", 8, 9, marks=pytest.mark.long),
    ],
)
def test_the_faults_with_state_and_tiers_show_without_cachelaw(name, release, wrong, controls):
    command = [*program("vllm", release, "python"), ROOT / "examples" / "findings" / name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("WRONG")) == (0, wrong), done.stdout
    assert done.stdout.count("ok    control") == controls


@pytest.mark.parametrize(
    ("release", "wrong"),
    [
        ("0.36.0", 8),
        pytest.param("0.30.0", 9, marks=pytest.mark.long),
        pytest.param("0.16.0", 6, marks=pytest.mark.long),
        pytest.param("0.11.0", 5, marks=pytest.mark.long),
    ],
)
def test_the_findings_show_without_cachelaw(release, wrong):
    script = ROOT / "examples" / "findings" / "vllm_scheduler.py"
    done = subprocess.run(
        [*program("vllm", release, "python"), script], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("WRONG")) == (0, wrong)
    assert done.stdout.count("ok    control") == 6


@pytest.mark.long
def test_the_client_of_a_whole_engine_sees_the_kv_that_was_never_computed(tmp_path):
    history = ROOT / "examples/findings/histories/vllm-kv-never-computed.json"
    arguments = ("replay", history, "vllm", "--contract", "engine")
    done = cachelaw(*arguments, cwd=tmp_path, program=program("vllm", "0.36.0"))
    assert (done.returncode, "answer-is-exact: KV never computed" in done.stdout) == (1, True)
