"""The real mlx-lm. `./dev engine mlx_lm 0.32.2` builds what a test needs."""

import subprocess

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine
EXACT, CALLS = "engine.answer-is-exact", "engine.calls-succeed"
BROKEN = {
    "full": {CALLS},
    "sliding": {CALLS},
    "state": {CALLS},
    "chunked-local": {CALLS, EXACT},
    "drafts": {CALLS, EXACT},
    "sliding-drafts": {CALLS, EXACT},
}
QUICK = ("sliding", "chunked-local")


@pytest.mark.parametrize(
    "subject", [pytest.param(s, marks=[pytest.mark.long] * (s not in QUICK)) for s in BROKEN]
)
def test_a_subject_breaks_only_the_laws_of_its_known_faults(subject, tmp_path):
    done = check("mlx_lm", "--subject", subject, cwd=tmp_path, program=program("mlx_lm", "0.32.2"))
    rare = {EXACT} if subject == "sliding" else set()  # It takes standard effort.
    assert BROKEN[subject] <= {law for law, _ in done.findings} <= BROKEN[subject] | rare
    assert "error" not in {each["verdict"] for each in done.report["results"]}


def test_the_findings_show_without_cachelaw():
    script = ROOT / "examples" / "findings" / "mlx_lm_server.py"
    command = [*program("mlx_lm", "0.32.2", "python"), script]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["FAULT"] * 5
