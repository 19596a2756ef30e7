"""SGLang's media keys and embedding cache. `./dev engine sglang RELEASE` builds what is needed."""

import subprocess

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine
CONTRACTS = ("--contract", "keys", "--contract", "encoder")


def test_the_current_release_has_only_its_known_fault(tmp_path):
    done = check("sglang", *CONTRACTS, cwd=tmp_path, program=program("sglang", "1.0.1"))
    assert set(done.findings) <= {("keys.calls-succeed", "key raised RuntimeError")}
    assert len(done.report["subjects"]) == 7
    assert {"unexercised", "error"}.isdisjoint(each["verdict"] for each in done.report["results"])


@pytest.mark.long
def test_the_faults_of_an_earlier_release_are_found(tmp_path):
    done = check("sglang", *CONTRACTS, cwd=tmp_path, program=program("sglang", "0.5.8"))
    parts = ("shape", "dtype", "cuts", "modality")
    assert set(done.findings) == {
        *(("keys.results-are-told-apart", f"differs in {part}") for part in parts),
        ("encoder.no-needless-eviction", "the item is refused"),
    }


@pytest.mark.long
@pytest.mark.parametrize(
    ("release", "verdicts"),
    [("0.5.8", ["FAULT"] * 5 + ["ok"]), ("1.0.1", ["ok"] * 5 + ["FAULT"] * 2)],
)
def test_the_findings_show_without_cachelaw(release, verdicts):
    script = ROOT / "examples" / "findings" / "sglang_media.py"
    command = [*program("sglang", release, "python"), script]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == verdicts
