"""The real SGLang. `./dev engine sglang RELEASE` builds what a test needs."""

import json
import subprocess

import pytest

from support import ROOT, cachelaw, check, program

pytestmark = pytest.mark.engine
long = pytest.mark.long
STRANDED = ("prefix.bookkeeping-is-bounded", "outlives eviction")
UNCACHED = ("prefix.hit-is-longest", "misses a decoded block")


def check_sglang(release, folder, *flags):
    flags = ("--contract", "prefix", *flags)
    return check("sglang", *flags, cwd=folder, program=program("sglang", release))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=long) for seed in range(1, 10))])
def test_the_current_release_follows_each_profile_on_both_cores(tmp_path, seed):
    done = check_sglang("1.0.1", tmp_path, "--effort", "standard", "--seed", seed)
    assert (done.returncode, done.findings) == (0, {})
    results = done.report["results"]
    assert {each["version"] for each in results} == {"1.0.1"}
    passed = [each for each in results if each["verdict"] == "pass"]
    assert {each["subject"] for each in passed if each["law"] == "prefix.follows-profile"} == {
        f"{core}-{kind}"
        for core in ("rust", "python")
        for kind in ("lru", "lfu", "fifo", "priority", "media")
    }
    safety = [each for each in results if each["level"] == "safety"]
    supported = {each["law"] for each in safety if each["verdict"] != "unsupported"}
    assert supported <= {each["law"] for each in passed}


@long
def test_a_silent_fallback_to_the_python_core_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("SGLANG_RUST_BUILD_MODE", "force")  # A wheel has no sources to build.
    done = check_sglang("1.0.1", tmp_path)
    assert done.returncode == 3
    assert "rust tree core, and runs UnifiedTreeCore" in " ".join(done.output.split())


@long
def test_the_public_bug_is_found_and_its_history_passes_once_fixed(tmp_path):
    fixed, done = program("sglang", "0.5.8"), check_sglang("0.5.7", tmp_path)
    assert (done.returncode, set(done.findings)) == (1, {STRANDED, UNCACHED})
    (tmp_path / "found.json").write_text(json.dumps(done.findings[STRANDED]["history"]))
    assert cachelaw("replay", "found.json", "sglang", cwd=tmp_path, program=fixed).returncode == 0


@pytest.mark.parametrize(
    ("release", "verdicts"),
    [("0.5.7", ["FAULT", "FAULT"]), ("0.5.8", ["ok", "FAULT"])],
)
def test_the_findings_show_without_cachelaw(release, verdicts):
    script = ROOT / "examples" / "findings" / "sglang_radix.py"
    command = [*program("sglang", release, "python"), script]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines] == verdicts
