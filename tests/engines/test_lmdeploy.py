"""The real lmdeploy. `./dev engine lmdeploy 0.18.0` builds what these tests need."""

import subprocess
from pathlib import Path

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine
REPAIRED = f"{Path(__file__).with_name('lmdeploy_repaired.py')}:ADAPTERS"


@pytest.mark.long
def test_both_faults_are_found(tmp_path):
    lmdeploy = program("lmdeploy", "0.18.0")
    done = check("lmdeploy", "--effort", "standard", cwd=tmp_path, program=lmdeploy)
    assert set(done.findings) >= {
        ("prefix.held-blocks-are-safe", "held by another request"),
        ("prefix.state-is-exact", "has consumed too many"),
    }


@pytest.mark.parametrize("effort", ["quick", pytest.param("standard", marks=pytest.mark.long)])
def test_nothing_is_found_once_they_are_repaired(tmp_path, effort):
    done = check(REPAIRED, "--effort", effort, cwd=tmp_path, program=program("lmdeploy", "0.18.0"))
    assert (done.returncode, done.findings) == (0, {})
    tried = {each["law"] for each in done.report["results"] if each["exercised"]}
    assert tried >= {"prefix.hit-is-sound", "prefix.hit-is-longest", "prefix.state-is-exact"}


def test_the_faults_show_without_cachelaw():
    script = ROOT / "examples" / "findings" / "lmdeploy_preemption.py"
    python = program("lmdeploy", "0.18.0", "python")
    done = subprocess.run([*python, script], capture_output=True, text=True, check=True)
    assert (done.stdout.count("WRONG"), done.stdout.count("ok    control")) == (2, 3)
