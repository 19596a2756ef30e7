"""An engine's hang, crash or exception is a finding. An adapter's fault is an error."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest

from inline import cachelaw, check
from support import unruly


def test_a_hang_is_a_finding_and_the_run_goes_on(tmp_path):
    done = check(unruly("hangs"), "--timeout", "1", cwd=tmp_path)
    assert done.returncode == 1
    assert set(done.findings) == {
        ("policy.calls-end", "remove hung"),
        ("policy.follows-profile", "another choice"),
    }
    steps = done.findings["policy.calls-end", "remove hung"]["history"]["steps"]
    assert [step["operation"]["op"] for step in steps] == ["access"] * 3 + ["remove"]
    assert steps[-1]["failure"] == {"kind": "hung"}


@pytest.mark.thorough
def test_a_prefix_cache_that_hangs_is_caught(tmp_path):
    done = check(unruly("hangs_on_reset"), "--timeout", "1", cwd=tmp_path)
    assert list(done.findings) == [("prefix.calls-end", "reset hung")]


@pytest.mark.thorough
def test_a_crash_is_a_finding_that_replays(tmp_path):
    done = check(unruly("crashes"), cwd=tmp_path)
    assert list(done.findings) == [("policy.calls-succeed", "evict crashed")]
    assert done.results["policy.capacity-holds"]["verdict"] == "pass"
    [saved] = (tmp_path / "cachelaw-findings").iterdir()
    replayed = cachelaw("replay", saved, unruly("crashes"), cwd=tmp_path)
    assert replayed.returncode == 1
    assert "died of signal 9" in replayed.stdout


def test_a_crash_that_does_not_repeat_is_mentioned_and_not_counted(tmp_path):
    done = check(unruly("crashes_once"), cwd=tmp_path)
    assert done.returncode == 0
    assert done.report["subjects"][0]["unrepeated"] == 1
    assert "did not repeat" in done.stdout


@pytest.mark.parametrize("flags", [[], ["--in-process"]])
def test_an_engines_exception_is_a_finding_whatever_it_prints(tmp_path, flags):
    done = check(unruly("raises"), *flags, cwd=tmp_path)
    assert list(done.findings) == [("policy.calls-succeed", "remove raised KeyError")]
    assert "[bold]engine" in done.stdout
    assert ", at `raise KeyError(" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("changed_api", "at `return Engine().fail(gone=True)`"),
        ("lacks_a_call", "has no method for evict"),
        ("returns_nothing", "`access` returned NoneType, not Outcome"),
        ("wrong_type", "Expected `bool`, got `str` - at `$.hit`"),
        ("cannot_open", "opening a cache"),
        ("twice", "2 adapters for policy"),
        ("Engine", "neither a cachelaw.Adapter"),
        ("absent", "has no 'absent'"),
    ],
)
def test_an_adapters_fault_is_one_sentence_and_no_finding(tmp_path, name, words):
    done = check(unruly(name), cwd=tmp_path)
    assert done.returncode == 3
    [error] = [x for x in done.stderr.splitlines() if not x.startswith(("checking", " "))]
    assert words in error
    assert {result["verdict"] for result in done.report["results"]} <= {"error"}


@pytest.mark.thorough
def test_an_error_in_mid_run_has_a_history_and_the_findings_before_it_are_shrunk(tmp_path):
    done = check(unruly("errs_late"), cwd=tmp_path)
    assert done.returncode == 1
    assert len(done.findings["policy.follows-profile", "another choice"]["history"]["steps"]) <= 4
    [subject] = done.report["subjects"]
    assert "the adapter's `evict` failed with NameError" in subject["error"]
    steps = subject["error_history"]["steps"]
    assert [step["operation"]["op"] for step in steps] == ["access"] * 6 + ["evict"]
    command = shlex.split(re.search(r"replay: .* -m cachelaw (.*)", done.stderr)[1])
    replayed = cachelaw(*command, cwd=tmp_path)
    assert (replayed.returncode, "NameError" in replayed.stderr) == (3, True)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import not_a_real_engine", "No module named 'not_a_real_engine'"),
        ("def (", "SyntaxError"),
        ("import os; print('out of luck', flush=True); os._exit(1)", "'out of luck'"),
        ("import cachelaw; adapter = cachelaw.Adapter('prefx', print)", "no contract 'prefx'"),
    ],
)
def test_a_file_that_does_not_load_is_one_sentence(tmp_path, source, words):
    (tmp_path / "broken.py").write_text(source)
    done = check("broken.py:adapter", cwd=tmp_path)
    assert done.returncode == 3
    assert len(done.output.splitlines()) == 1
    assert words in done.stderr


def wait_until(condition):
    deadline = time.monotonic() + 45
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state.strip()) and "Z" not in state


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.thorough
def test_no_process_outlives_the_command(tmp_path, ending, status, jobs):
    command = [sys.executable, "-m", "cachelaw", "check", unruly("spins"), "--timeout", "100"]
    with subprocess.Popen(
        [*command, "--jobs", str(jobs)],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: len(list(tmp_path.glob("pids *"))) == jobs)
        pids = [pid for path in tmp_path.glob("pids *") for pid in path.name.split()[1:]]
        assert all(map(is_running, pids))
        process.send_signal(ending)
        assert process.wait() == status
    wait_until(lambda: not any(map(is_running, pids)))
    assert status < 0 or {path.name[:4] for path in tmp_path.iterdir()} == {"pids"}
