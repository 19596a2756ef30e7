"""vLLM's media caches, and our bridge. `./dev engine vllm RELEASE` builds what a test needs."""

import json
import subprocess

import pytest

from support import ROOT, cachelaw, check, program

pytestmark = pytest.mark.engine
RAISES, ADMITS = "media.calls-succeed", "media.idle-cache-admits"


def findings(release, folder, *flags, engine="vllm"):
    """The history of each subject, law and cause."""
    flags = ("--contract", "media", *flags)
    results = check(engine, *flags, cwd=folder, program=program("vllm", release)).report["results"]
    assert {result["verdict"] for result in results} <= {"pass", "fail", "unsupported"}
    return {
        (result["subject"], result["law"], finding["cause"]): finding["history"]
        for result in results
        for finding in result["findings"]
    }


def replay(release, subject, history, folder):
    (folder / "history.json").write_text(json.dumps(history))
    command = ("replay", "history.json", "vllm", "--subject", subject)
    return cachelaw(*command, cwd=folder, program=program("vllm", release))


def test_the_faults_of_the_latest_release_are_found_and_nothing_else(tmp_path):
    found = set(findings("0.36.0", tmp_path, "--effort", "standard"))
    mirror = "mirrored-lru", "media.orderly-request-resolves"
    assert found - {(*mirror, "missed, after a request over the capacity")} == {
        (*mirror, "missed, after mixed modalities"),
        ("mirrored-lru", RAISES, "send raised AssertionError, with a request over the capacity"),
        ("mirrored-lru", "media.rejection-is-harmless", "missed, after a late rejection"),
        ("mirrored-lru", "media.payload-matches-notes", "other content, after a late rejection"),
        ("ring", RAISES, "send raised AssertionError"),
        ("ring", RAISES, "resume raised ValueError"),
        ("ring", RAISES, "run raised ValueError, after a resumption"),
        ("ring", ADMITS, "not stored, after a rejection"),
        ("ring", ADMITS, "not stored, after an abort"),
    }


@pytest.mark.parametrize(
    ("faulty", "fixed", "finding"),
    [
        ("0.11.2", "0.12.0", ("mirrored-lru", RAISES, "send raised AssertionError")),
        ("0.11.0", "0.11.1", ("ring", ADMITS, "not stored")),
    ],
)
def test_a_public_bug_is_found_and_its_history_passes_once_fixed(tmp_path, faulty, fixed, finding):
    done = replay(fixed, finding[0], findings(faulty, tmp_path)[finding], tmp_path)
    assert done.returncode == 0, done.output


def test_a_held_payload_that_wins_is_found_until_it_is_fixed(tmp_path):
    subject, law = "mirrored-lru", "media.sent-payload-wins"
    flags = "--subject", subject, "--law", law, "--effort", "standard"
    assert set(findings("0.30.0", tmp_path, *flags)) == {(subject, law, "the held payload")}
    assert findings("0.31.0", tmp_path, *flags) == {}


def test_the_bridge_passes_in_four_processes(tmp_path):
    assert findings("0.36.0", tmp_path, engine="vllm_bridge") == {}


def output(release, script):
    command = [*program("vllm", release, "python"), ROOT / script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_edges_of_the_bridge_and_its_example():
    printed = output("0.36.0", "tests/engines/media_bridge_checks.py")
    assert "request-2: hit=True carried=False same=True is_embed=[0, 1, 1, 0]" in printed


@pytest.mark.parametrize(
    ("release", "verdicts"),
    [
        ("0.36.0", ".F.FFFFFFF.....F"),
        ("0.12.0", ".FFFF.FF.F..FFFF"),
        ("0.11.0", "FFFFF.F.FFFFFFFF"),
    ],
)
def test_the_findings_show_without_cachelaw(release, verdicts):
    lines = output(release, "examples/findings/vllm_media.py").splitlines()
    marks = {"ok    ": ".", "FAULT ": "F"}
    assert "".join(marks.get(line[:6], "") for line in lines) == verdicts
