"""vLLM's real schedulers. `./dev engine vllm RELEASE` builds what a test needs."""

import subprocess

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine
NEVER_COMPUTED = ("scheduler.hit-is-computed", "never computed there")
CONFIRMED = {
    NEVER_COMPUTED,
    ("scheduler.calls-succeed", "step raised AssertionError"),
    ("scheduler.items-stay-whole", "split"),
    ("scheduler.requests-finish", "stalls with drafts"),
    ("scheduler.requests-finish", "stalls with media, drafts"),
    ("scheduler.requests-finish", "stalls with media, whole items"),
    ("scheduler.requests-finish", "stalls with media, whole items, drafts"),
}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 10))]
)
def test_kv_that_was_never_computed_is_found_and_nothing_unconfirmed(tmp_path, seed):
    flags = ("--contract", "scheduler", "--effort", "standard", "--seed", seed)
    done = check("vllm", *flags, cwd=tmp_path, program=program("vllm", "0.35.0"))
    assert done.returncode == 1
    assert NEVER_COMPUTED in done.findings
    assert done.findings.keys() <= CONFIRMED
    assert {each["verdict"] for each in done.report["results"]} == {"pass", "fail", "unsupported"}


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
