"""No output replaces an input, an interrupt loses nothing, and trouble is not a broken law."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cachelaw.formats.histories import save_history
from inline import brief, cachelaw, check
from support import ROOT, quick_if, unruly

ADAPTER = f"""
import sys, time
from dataclasses import replace
from pathlib import Path
sys.path.append({str(ROOT / "tests")!r})
from caches import unruly, wrong_policy


class RaisesAndThenWaits(unruly.RaisesAndChatters):
    raised = False

    def __init__(self, config, name):
        super().__init__(config)
        if self.raised:
            Path(f"waiting {{name}}").touch()
            time.sleep(100)

    def remove(self, op):
        type(self).raised = True
        return super().remove(op)


def waits(name):
    return replace(unruly.raises, open=lambda c: RaisesAndThenWaits(c, name), subject=name)


class Engine:
    def grow(self):
        return bytearray(2**60)


class OutOfMemory(wrong_policy.ListLru):
    def access(self, op):
        return Engine().grow()


waiting, greedy = [waits("a"), waits("b")], wrong_policy.adapter_for(OutOfMemory)
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "package").mkdir()
    for name in ("mine.py", "neighbour.py", "package/inner.py", "program"):
        (tmp_path / name).write_text(ADAPTER)
    (tmp_path / "soft").symlink_to("mine.py")
    (tmp_path / "hard").hardlink_to(tmp_path / "package" / "inner.py")
    (tmp_path / "loop").symlink_to("loop")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("check mine.py:greedy --json mine.py", "--json would overwrite the adapter"),
        ("check mine.py:greedy --html soft", "--html would overwrite the adapter"),
        ("check mine:greedy --write-known package/../mine.py", "would overwrite the adapter"),
        ("check package.inner:greedy --junit hard", "--junit would overwrite the adapter"),
        ("check mine.py:greedy --json neighbour.py", "would overwrite code"),
        ("check --exec ./program --json program", "would overwrite the adapter"),
        ("check --baseline old.json --json old.json", "would overwrite the baseline"),
        ("check --baseline old.json --write-known old.json", "would overwrite the baseline"),
        ("check --known known.toml --json lora.json", "would overwrite a known history"),
        ("check --write-known known.toml --html lora.json", "would overwrite a known history"),
        ("check --json loop", "cannot use loop"),
        ("cache stats package --json hard", "would overwrite the cache's file"),
        ("verify --json soft", "would overwrite code"),
    ],
)
def test_no_output_replaces_an_input(folder, command, words):
    before = contents(folder)
    done = cachelaw(*command.split(), cwd=folder)
    assert (done.returncode, words in done.stderr) == (2, True), done.output
    assert contents(folder) == before


@pytest.mark.thorough
def test_nor_does_a_report_of_pytest(folder):
    declaration = "test_laws = law_tests('mine.py:greedy', known='known.toml')"
    (folder / "test_it.py").write_text(f"from cachelaw import law_tests\n{declaration}")
    before = (folder / "known.toml").read_text()
    command = [sys.executable, "-m", "pytest", "test_it.py", "--cachelaw-json=known.toml"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, "would overwrite the known deviations" in done.stdout) == (2, True)
    assert (folder / "known.toml").read_text() == before


def test_a_saved_history_that_was_edited_is_kept(tmp_path):
    first = save_history(tmp_path, "title", {"steps": []})
    assert save_history(tmp_path, "title", {"steps": []}) == first
    first.write_text("edited")
    assert save_history(tmp_path, "title", {"steps": []}) != first
    assert first.read_text() == "edited"


@pytest.mark.parametrize("jobs", [quick_if(jobs == 1, jobs) for jobs in (1, 2)])
def test_an_interrupt_prints_and_saves_what_was_found(folder, jobs):
    command = [sys.executable, "-m", "cachelaw", "check", "mine.py:waiting", "--json", "r.json"]
    with subprocess.Popen(
        [*command, "--jobs", str(jobs)],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(list(folder.glob("waiting *"))) < jobs and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        output = process.communicate(timeout=60)[0]
    assert (process.returncode, "Traceback" in output) == (130, False), output
    assert "FAIL policy.calls-succeed: remove raised KeyError" in output
    report = json.loads((folder / "r.json").read_text())
    assert (report["interrupted"], len(report["subjects"])) == (True, jobs)
    assert len(list((folder / "cachelaw-findings").iterdir())) == jobs


CHECK = f"check {unruly('lru')} --effort quick --json r.json"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        quick_if(True, f"{CHECK} >/dev/full", 2),
        quick_if(False, f"{CHECK} 2>/dev/full", 0),
        quick_if(True, f"{CHECK} <&- >&- 2>&-", 0),
        quick_if(False, "--help >/dev/full", 2),
        quick_if(False, "schema policy >/dev/full", 2),
        quick_if(False, "schema policy | true; exit ${PIPESTATUS[0]}", 0),
        quick_if(False, "simulate keys - --capacity 1 <&-", 2),
        quick_if(False, "serve cachetools <&-", 0),
        quick_if(False, "serve cachetools <<<x >/dev/full", 2),
    ],
    ids=lambda value: str(value).replace(CHECK, "check"),
)
def test_a_stream_that_is_full_or_closed(tmp_path, arguments, status):
    command = ["bash", "-c", f'"$@" {arguments}', "bash", *brief(2)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert ("No space left" in done.stderr) == (" >/dev/full" in arguments)
    assert (tmp_path / "r.json").exists() == (CHECK in arguments)


def test_an_engine_that_runs_out_of_memory_has_broken_no_law(folder):
    done = check("mine.py:greedy", cwd=folder, histories=2)
    assert (done.returncode, done.findings, "MemoryError" in done.stderr) == (3, {}, True)


@pytest.mark.parametrize("jobs", [quick_if(jobs == 1, jobs) for jobs in (1, 2)])
def test_the_suite_runs_out_of_memory_in_one_line(tmp_path, jobs):
    script = (
        "from cachelaw.cli import main; from cachelaw.run import runner; "
        "runner.search = lambda *_, **__: bytearray(2**60); main()"
    )
    command = [sys.executable, "-c", script, "check", unruly("spins"), "--jobs", str(jobs)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert "out of memory" in done.stderr
