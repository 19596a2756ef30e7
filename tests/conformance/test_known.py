"""Known deviations."""

import shutil
import tomllib

import pytest

from cachelaw.errors import InputError
from cachelaw.formats.known import load_known
from inline import check
from support import ROOT, unruly

LAW = "prefix.hit-is-sound"


@pytest.fixture
def folder(tmp_path):
    """A file in format 1 that accepts the same-name LoRA fault in toy 1.0."""
    shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_a_known_finding_passes(folder):
    done = check(unruly("lora_fault"), "--known", "known.toml", cwd=folder, histories=5)
    assert (done.returncode, done.results[LAW]["verdict"]) == (0, "known")
    assert "Adapters are keyed by name." in done.stdout


@pytest.mark.thorough
def test_another_cause_fails_and_can_be_added_with_nothing_lost(folder):
    before = (folder / "known.toml").read_text()
    flags = ("--known", "known.toml", "--write-known", "known.toml")
    done = check(unruly("two_faults"), *flags, cwd=folder)
    assert (done.returncode, done.results[LAW]["verdict"]) == (1, "fail")
    assert {cause: each["known"] for (_, cause), each in done.findings.items()} == {
        "differs in lora": True,
        "differs in media position": False,
    }
    after = (folder / "known.toml").read_text()
    assert after.startswith(before)
    assert [entry["versions"] for entry in tomllib.loads(after)["known"]] == ["<2", "==1.0"]
    assert check(unruly("two_faults"), *flags, "--seed", 1, cwd=folder, histories=5).returncode == 0
    assert (folder / "known.toml").read_text() == after


def test_a_file_is_written_from_a_run(tmp_path):
    check(unruly("raises"), "--write-known", "ci/known.toml", cwd=tmp_path)
    done = check(unruly("raises"), "--known", "ci/known.toml", cwd=tmp_path)
    assert (done.returncode, done.results["policy.calls-succeed"]["verdict"]) == (0, "known")


def test_an_entry_whose_history_passes_fails_the_run(folder):
    done = check(unruly("fixed"), "--known", "known.toml", cwd=folder, histories=5)
    assert (done.returncode, done.results[LAW]["fixed"]) == (1, ["differs in lora"])
    assert f"FIXED {LAW}" in done.stdout


def test_an_entry_covers_only_its_versions(folder):
    done = check(unruly("lora_fault_later"), "--known", "known.toml", cwd=folder, histories=5)
    assert done.results[LAW]["verdict"] != "known"
    assert "1 of its entries are for other subjects or versions" in done.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_alike(folder, encoding):
    clean = load_known(folder / "known.toml")
    for path in (folder / "known.toml", folder / "lora.json"):
        path.write_bytes(("\n" + path.read_text()).replace("\n", "\r\n").encode(encoding))
    assert load_known(folder / "known.toml") == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 1", "", "no integer `format`"),
        ("format = 1", "format = 2", "has format 2"),
        ("format = 1", "format = 1\nx = " + "[" * 5000, "nested too deeply"),
        ("[[known]]", "[[known]", "line 4"),
        ("reason", "raeson", "unknown field `raeson`"),
        ('"Adapters are keyed by name."', '" "', "entry 1: the reason is empty"),
        ('"<2"', '"1.0 to 2"', "not a range"),
        ("hit-is-sound", "hit-is-sond", "has no 'prefix.hit-is-sond'"),
        ("lora.json", "gone.json", "cannot read"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_the_cause(folder, old, new, words):
    path = folder / "known.toml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=words):
        load_known(path)


def test_an_entry_whose_history_cannot_run_is_not_called_fixed(folder):
    path = folder / "lora.json"
    path.write_text(path.read_text().replace('"request": "r2"', '"request": "r1"'))
    done = check(unruly("lora_fault"), "--known", "known.toml", cwd=folder, histories=5)
    assert (done.returncode, "step 2 is not valid" in done.stderr) == (2, True)
