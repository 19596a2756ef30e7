"""The real vLLM. `./dev engine vllm RELEASE` builds what a test needs."""

import json
import re
import subprocess

import pytest

from support import ROOT, cachelaw, check, program

pytestmark = pytest.mark.engine
SOUND = "prefix.hit-is-sound"


def check_vllm(release, folder, *flags):
    flags = ("--contract", "prefix", "--effort", "standard", *flags)
    return check("vllm", *flags, cwd=folder, program=program("vllm", release))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 10))]
)
def test_the_current_release_has_just_its_confirmed_faults(tmp_path, seed):
    done = check_vllm("0.36.0", tmp_path, "--seed", seed)
    found = {
        (result["subject"], result["law"], finding["cause"])
        for result in done.report["results"]
        for finding in result["findings"]
    }
    lookahead_of_two = {
        ("state", "prefix.calls-succeed", f"{call} raised IndexError")
        for call in ("admit", "resume")
    }
    assert found - lookahead_of_two == {
        ("hybrid", "prefix.events-are-attributable", "tokens do not match keys"),
        ("hybrid", "prefix.calls-succeed", "admit raised IndexError"),
    }
    tried = {each["law"] for each in done.report["results"] if each["exercised"]}
    assert set(done.results) - tried == {"prefix.copies-land-first"}
    assert done.results[SOUND]["version"] == "0.36.0"


@pytest.mark.parametrize(
    ("buggy", "fixed", "causes"),
    [
        ("0.18.1", "0.19.0", ["differs in media position"]),
        ("0.30.0", "0.31.0", ["differs in lora", "differs in lora, salt"]),
    ],
)
def test_a_public_bug_is_found_and_its_history_passes_once_fixed(tmp_path, buggy, fixed, causes):
    later, done = program("vllm", fixed), check_vllm(buggy, tmp_path)
    assert done.returncode == 1
    if buggy == "0.30.0":
        shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
        assert shown in done.stdout
    for cause in causes:
        history = done.findings[SOUND, cause]["history"]
        assert len(history["steps"]) <= 8
        (tmp_path / "found.json").write_text(json.dumps(history))
        assert cachelaw("replay", "found.json", "vllm", cwd=tmp_path, program=later).returncode == 0


@pytest.mark.parametrize(("release", "objects"), [("0.11.0", "3"), ("0.15.1", None)])
def test_counting_objects_tells_releases_apart(tmp_path, release, objects):
    done = check_vllm(release, tmp_path, "--effort", "quick")
    garbage = done.findings.get(("prefix.decoding-makes-no-garbage", "new objects"), {})
    assert garbage.get("observed") == objects
    assert ("prefix.finished-request-is-freed", "still alive") in done.findings


@pytest.mark.parametrize(
    ("name", "release", "wrong"),
    [
        ("prefix", "0.15.1", 9),
        ("prefix", "0.18.1", 9),
        ("prefix", "0.30.0", 4),
        ("prefix", "0.36.0", 0),
        ("hybrid", "0.31.0", 2),
        ("hybrid", "0.36.0", 2),
    ],
)
def test_the_findings_show_without_cachelaw(name, release, wrong):
    script = ROOT / "examples" / "findings" / f"vllm_{name}.py"
    done = subprocess.run(
        [*program("vllm", release, "python"), script], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("WRONG")) == (0, wrong)
    assert "ok    control" in done.stdout
