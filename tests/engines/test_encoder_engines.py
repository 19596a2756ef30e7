"""vLLM's budget and encoder caches. `./dev engine vllm RELEASE` builds what a test needs."""

import subprocess

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine

GAINS_ROOM = {
    ("encoder-decoder", "encoder.space-is-conserved", "release gains room"),
    ("encoder-decoder", "encoder.space-is-conserved", "release_all gains room"),
    ("encoder-decoder", "encoder.capacity-holds", "admitted without room"),
}
DROPS_A_REPEAT = {
    ("shared", "encoder.held-is-kept", "a repeated item is evicted"),
    ("shared", "encoder.freed-is-absent", "dropped and computed again"),
}


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("0.36.0", GAINS_ROOM),
        ("0.11.0", DROPS_A_REPEAT),
        pytest.param("0.30.0", GAINS_ROOM, marks=pytest.mark.long),
        ("0.24.0", GAINS_ROOM | DROPS_A_REPEAT),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exactly_the_known_faults_are_found(tmp_path, release, expected):
    flags = ("--contract", "budget", "--contract", "encoder", "--effort", "standard")
    results = check("vllm", *flags, cwd=tmp_path, program=program("vllm", release)).report[
        "results"
    ]
    assert {result["contract"] for result in results} == {"budget", "encoder"}
    assert {result["verdict"] for result in results} <= {"pass", "fail", "unsupported"}
    found = {(r["subject"], r["law"], each["cause"]) for r in results for each in r["findings"]}
    assert found == expected


@pytest.mark.parametrize(
    ("release", "verdicts"),
    [("0.36.0", ["FAULT", "FAULT", "ok"]), ("0.19.0", ["FAULT", "FAULT", "FAULT"])],
)
def test_the_findings_show_without_cachelaw(release, verdicts):
    script = ROOT / "examples" / "findings" / "vllm_encoder.py"
    command = [*program("vllm", release, "python"), script]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith(("ok ", "FAULT"))] == verdicts
