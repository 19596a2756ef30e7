"""The policies of real engines. `./dev engine NAME RELEASE` builds what a test needs."""

import subprocess

import pytest

from support import ROOT, check, program

pytestmark = pytest.mark.engine


def findings(engine, release, folder, *flags):
    """For each subject, the laws and causes found."""
    flags = ("--contract", "policy", "--effort", "standard", *flags)
    done = check(engine, *flags, cwd=folder, program=program(engine, release))
    found = {subject["subject"]: set() for subject in done.report["subjects"]}
    for result in done.report["results"]:
        assert result["verdict"] in ("pass", "fail", "unsupported")
        found[result["subject"]] |= {(result["law"], each["cause"]) for each in result["findings"]}
    assert done.returncode == any(found.values())
    return found


VLLM = ("lru-cache-sized", "lru-cache-pinned", "offload-lru", "offload-arc")


@pytest.mark.parametrize(
    ("engine", "release", "subjects"),
    [
        ("vllm", "0.36.0", VLLM),
        pytest.param("vllm", "0.30.0", VLLM, marks=pytest.mark.long),
        ("lmcache", "0.5.7.post1", ("lru", "fifo", "mru", "lfu")),
    ],
)
def test_a_sound_release_passes(tmp_path, engine, release, subjects):
    assert findings(engine, release, tmp_path) == {subject: set() for subject in subjects}


@pytest.mark.long
def test_the_ordered_dict_is_right_only_under_its_precondition(tmp_path):
    found = findings("vllm", "0.4.0", tmp_path)
    assert found["evictor"] == set()
    assert {law for law, _ in found["evictor-in-any-order"]} == {"policy.oldest-first-in-any-order"}


@pytest.mark.long
def test_both_faults_of_the_heap_are_found(tmp_path):
    assert findings("vllm", "0.6.6", tmp_path)["evictor"] >= {
        ("policy.calls-succeed", "evict raised ValueError"),
        ("policy.value-is-current", "after evict"),
    }


@pytest.mark.long
def test_the_touch_of_an_absent_key_is_found_until_it_is_fixed(tmp_path):
    flags = "--subject=lru-cache-sized", "--effort=quick", "--timeout=1"
    assert findings("vllm", "0.23.0", tmp_path, *flags)["lru-cache-sized"] >= {
        ("policy.calls-end", "access hung"),
        ("policy.eviction-succeeds", "nothing evicted"),
    }
    assert findings("vllm", "0.24.0", tmp_path, *flags) == {"lru-cache-sized": set()}


@pytest.mark.long
def test_the_refusal_of_the_offloading_arc_is_found(tmp_path):
    found = findings("vllm", "0.19.0", tmp_path, "--subject=offload-arc", "--subject=offload-lru")
    assert found.pop("offload-arc") == {("policy.accessed-key-is-kept", "not kept")}
    assert not any(found.values())


@pytest.mark.parametrize(
    ("script", "release", "verdicts"),
    [
        ("vllm_evictors.py", "0.4.0", ["FAULT"]),
        ("vllm_evictors.py", "0.6.6", ["FAULT", "FAULT"]),
        ("vllm_offload_arc.py", "0.19.0", ["FAULT"]),
        ("vllm_offload_arc.py", "0.30.0", ["ok"]),
    ],
)
def test_a_finding_shows_without_cachelaw(script, release, verdicts):
    command = [*program("vllm", release, "python"), ROOT / "examples" / "findings" / script]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith(("ok ", "FAULT"))] == verdicts
