"""`--baseline`. The report in tests/data/format-1 was written by the released version."""

import json
import shutil
from xml.etree import ElementTree

import pytest

import support
from cachelaw.errors import InputError
from cachelaw.formats.baseline import load_baseline
from inline import check
from support import ROOT, unruly

LAW, LORA, MEDIA = "prefix.hit-is-sound", "differs in lora", "differs in media position"


@pytest.fixture
def folder(tmp_path):
    """`old.json` has the same-name LoRA fault of toy 1.0."""
    shutil.copy(ROOT / "tests" / "data" / "format-1" / "old.json", tmp_path)
    return tmp_path


def edit(folder, change):
    report = json.loads((folder / "old.json").read_text())
    [result] = [each for each in report["results"] if each["findings"]]
    change(result)
    (folder / "old.json").write_text(json.dumps(report))


def against(folder, name, *flags, histories=1):
    return check(unruly(name), "--baseline", "old.json", *flags, cwd=folder, histories=histories)


def test_a_finding_that_is_still_there_in_another_version_fails_nothing(folder):
    done = against(folder, "lora_fault_later", "--junit", "r.xml", "--html", "r.html")
    assert (done.returncode, done.findings[LAW, LORA]["baseline"]) == (0, "still-there")
    assert "0 new, 1 still there, 0 gone" in done.stdout
    assert ElementTree.parse(folder / "r.xml").getroot().get("failures") == "0"
    for text in (done.stdout, (folder / "r.xml").read_text(), (folder / "r.html").read_text()):
        assert f"STILL THERE {LAW}: {LORA}" in text
    assert len(load_baseline(folder / "report.json")) == 1


def test_a_finding_that_is_gone_fails_nothing(folder):
    done = against(folder, "fixed")
    assert (done.returncode, done.results[LAW]["gone"]) == (0, [LORA])
    assert f"GONE {LAW}: {LORA}" in done.stdout


@pytest.mark.thorough
def test_a_new_cause_under_the_same_law_fails(folder):
    done = against(folder, "two_faults", histories=None)
    ages = {cause: finding["baseline"] for (_, cause), finding in done.findings.items()}
    assert (done.returncode, ages) == (1, {LORA: "still-there", MEDIA: "new"})


@pytest.mark.parametrize(
    "change",
    [
        lambda result: result["findings"][0].update(repeats=False),
        lambda result: result["findings"][0]["history"]["steps"][1]["operation"].update(
            request="r1"
        ),
    ],
    ids=["it came by chance", "its history is not valid now"],
)
def test_a_finding_whose_history_cannot_tell_is_not_called_gone(folder, change):
    edit(folder, change)
    done = against(folder, "fixed")
    result = done.results[LAW]
    assert (done.returncode, result["gone"], result["undecided"]) == (0, [], [LORA])


def test_another_subjects_finding_excuses_nothing(folder):
    edit(folder, lambda result: result.update(subject="other"))
    done = against(folder, "lora_fault", histories=1)
    assert "1 of its findings are for other engines or subjects" in done.stdout
    assert "0 still there, 0 gone" in done.stdout


@pytest.mark.thorough
def test_what_the_old_answers_break_is_old_though_it_had_another_name(folder):
    edit(folder, lambda result: result["findings"][0].update(cause="an earlier name"))
    done = against(folder, "lora_fault", histories=None)
    assert (done.returncode, done.findings[LAW, LORA]["baseline"]) == (0, "still-there")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda result: result.pop("findings"), "not a report of `check --json`"),
        (lambda result: result["findings"][0]["history"].update(steps=[]), f"history of {LAW}"),
        (lambda result: result.update(contract="policy"), "it is one of prefix"),
    ],
)
def test_a_bad_report_is_refused_with_the_cause(folder, change, words):
    edit(folder, change)
    with pytest.raises(InputError, match=words):
        load_baseline(folder / "old.json")


@pytest.mark.engine
def test_a_report_of_one_vllm_release_is_the_baseline_of_the_next(tmp_path):
    flags = ("vllm", "--contract", "keys", "--subject", "arrays")
    old, new = (support.program("vllm", release) for release in ("0.35.0", "0.36.0"))
    before = support.check(*flags, cwd=tmp_path, program=old)
    (tmp_path / "report.json").rename(tmp_path / "old.json")
    after = support.check(*flags, "--baseline", "old.json", cwd=tmp_path, program=new)
    assert (before.returncode, after.returncode) == (1, 0)
    still = {key for key, each in after.findings.items() if each["baseline"] == "still-there"}
    gone = {(law, cause) for law, result in after.results.items() for cause in result["gone"]}
    assert still | gone >= set(before.findings)
