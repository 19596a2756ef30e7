"""`cachelaw check`, `laws` and `doctor`, as a user runs them."""

import importlib.util
import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

import support
from cachelaw.run.results import Report, SubjectRun
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Finding, History, Tally, profile_subject, search
from cachelaw_spec import Violation, contracts
from caches.toy import adapter_for
from caches.wrong_prefix import LoraKeyedByName
from inline import brief, cachelaw, check
from support import ROOT, subject_of, unruly


def test_ours_passes_without_torch_and_leaves_nothing_behind(tmp_path, monkeypatch):
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "torch.py").write_text("raise SystemExit('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hidden"), prepend=":")
    done = support.check(cwd=tmp_path, program=brief(1))
    assert done.returncode == 0
    assert (done.report["format"], done.report["seed"]) == (1, 0)
    assert {result["engine"] for result in done.report["results"]} == {"reference"}
    assert {result["contract"] for result in done.report["results"]} == set(contracts()) - {
        "engine"
    }
    assert re.search(r"policy +s3-fifo +\d+ +[\d,]+ +\d+ pass", done.stdout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["hidden", "report.json"]


def test_the_example_adapter_is_short_and_passes(tmp_path):
    path = ROOT / "examples" / "prefix_adapter.py"
    assert len(path.read_text().splitlines()) < 60
    done = check(f"{path}:adapter", cwd=tmp_path, histories=50)
    assert done.returncode == 0
    unsupported = {law for law, result in done.results.items() if result["verdict"] != "pass"}
    has = (None, "salt", "resets")
    needing_more = {law.name for law in contracts()["prefix"].laws if law.needs not in has}
    assert unsupported == needing_more | {"prefix.follows-profile"}


def test_two_faults_are_two_short_findings_with_a_command_that_replays(tmp_path):
    done = check(unruly("two_faults"), "--save", "my findings", cwd=tmp_path)
    assert "duty of the caller: Run the forward pass" in done.stdout
    assert done.returncode == 1
    law = "prefix.hit-is-sound"
    assert set(done.findings) == {(law, "differs in lora"), (law, "differs in media position")}
    assert [len(finding["history"]["steps"]) for finding in done.findings.values()] == [2, 2]
    assert "A reused slot holds KV computed from the same tokens" in done.stdout
    assert "observed: block 1 holds r1's KV" in done.stdout

    command = shlex.split(re.search(r"replay: .* -m cachelaw (.*)", done.stdout)[1])
    assert cachelaw(*command, cwd=tmp_path).returncode == 1
    assert cachelaw(*command[:2], cwd=tmp_path).returncode == 0  # On the reference.

    history = done.findings[law, "differs in lora"]["history"]
    (tmp_path / "from-report.json").write_text(json.dumps(history))
    replayed = cachelaw("replay", "from-report.json", unruly("two_faults"), cwd=tmp_path)
    assert f"FAIL {law}: differs in lora" in replayed.stdout


@pytest.mark.thorough
def test_an_alias_is_reported_beside_the_faults_of_its_two_parts():
    class ThreeFaults(LoraKeyedByName):
        """Ignores salts, unless one can pass for an adapter's name."""

        profile = None

        def extras(self, sequence, start, end):
            lora, salt, *rest = super().extras(sequence, start, end)
            return (lora or (salt if salt in ("a", "b") else None), *rest)

    tally = search(subject_of(adapter_for(ThreeFaults)), effort="quick")
    causes = {cause for law, cause in tally.findings if law != "prefix.hit-is-longest"}
    assert causes == {"differs in lora", "differs in salt", "differs in lora, salt"}


def test_a_closed_pipe_changes_neither_the_report_nor_the_status(tmp_path):
    command = [*brief(2), "check", unruly("lru"), "--effort", "quick"]
    with subprocess.Popen(
        [*command, "--json", "r.json"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        run.stdout.close()
    assert (run.returncode, (tmp_path / "r.json").exists()) == (0, True)


@pytest.mark.thorough
def test_a_seed_repeats_a_run_in_a_child_or_in_process(tmp_path, monkeypatch):
    def report(*flags):
        monkeypatch.setenv("PYTHONHASHSEED", str(len(flags)))
        done = support.check(unruly("lru"), "--seed", *flags, cwd=tmp_path, program=brief(5))
        return done.report["results"]

    assert report("1") == report("1", "--in-process") != report("2")


@pytest.mark.thorough
def test_any_number_of_jobs_gives_the_same_output_from_one_load(tmp_path):
    (tmp_path / "counted.py").write_text(
        f"import sys; sys.path.append({str(ROOT / 'tests')!r}); from caches.unruly import several\n"
        "open('loads', 'a').write('x')"
    )
    one, three = (check("counted.py:several", "-j", n, cwd=tmp_path, histories=8) for n in (1, 3))
    assert vars(one) == vars(three)
    assert (tmp_path / "loads").read_text() == "xx"
    assert [each["subject"] for each in three.report["subjects"]][:3] == [
        "lru",
        "raises",
        "raises too",
    ]
    assert "FAIL policy.calls-succeed: remove raised KeyError, as above" in three.stdout
    assert "policy.capacity-holds" not in three.stdout
    assert "cannot drive toy 1.0, policy, changed" in three.stderr


def test_verbose_shows_every_law_of_every_subject(tmp_path):
    done = check("cachetools", "--verbose", cwd=tmp_path, histories=1)
    assert done.stdout.count("policy.capacity-holds") == len(done.report["subjects"]) > 1


@pytest.mark.skipif(bool(importlib.util.find_spec("vllm")), reason="vLLM is installed")
def test_an_engine_that_is_not_installed_does_not_stop_the_others(tmp_path):
    done = check("vllm", unruly("fixed"), cwd=tmp_path, histories=10)
    assert done.returncode == 3
    assert f"error: cannot load vllm: it is not installed for {sys.executable}\n" in done.stderr
    assert done.results["prefix.hit-is-sound"]["verdict"] == "pass"
    assert done.report["unloaded"][0]["engine"] == "vllm"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["check", "vlm"], 2, "not a bundled engine"),
        (["check", "--contract", "prefx"], 2, "'prefx' is not one of"),
        (["check", "--json", "."], 2, "it is a directory"),
        (["check", "--known", "absent.toml"], 2, "cannot read absent.toml"),
        (["check", "--json", "k.toml", "--known", "k.toml"], 2, "would overwrite the known"),
        (["check", "--json", "r", "--junit", "r"], 2, "two reports would be written to r"),
        (["check", "--jobs", "0"], 2, "not in the range"),
        (["check", "absent.py:adapter"], 3, "there is no file absent.py"),
        (["check", "cachetools", "--contract", "prefix"], 3, "no adapter for prefix"),
        (["laws", "prefix.hit-is-sond"], 2, "did you mean prefix.hit-is-sound?"),
        (["laws", "hit-is-sound"], 0, "exercised by: a request hits"),
        (["laws", "policy"], 0, "policy.capacity-holds"),
        (["laws"], 0, "A reset succeeds while no request is running."),
        (["--help"], 0, "replay"),
    ],
)
def test_usage(tmp_path, arguments, status, words):
    done = cachelaw(*arguments, cwd=tmp_path)
    assert (done.returncode, words in done.output) == (status, True), done.output


@pytest.mark.thorough
def test_doctor_reports_what_really_loads(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('a broken build')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    done = cachelaw("doctor", cwd=tmp_path)
    assert done.returncode == 0
    assert re.search(r"cachetools +yes +8\.0\.5", done.stdout)
    assert re.search(r"torch +no +ImportError: a broken build", done.stdout)


def report_of(effort, untested=None, broken_level=None):
    subject = profile_subject(contracts()["prefix"], "vllm-0.35")
    tally = Tally()
    tally.exercised.update(law.name for law in subject.contract.laws if law.name != untested)
    if broken_level:
        law = replace(subject.contract.laws[0], level=broken_level)
        subject = replace(subject, contract=replace(subject.contract, laws=(law,)))
        finding = Finding(Violation(law, "", "", ""), History("prefix", None, ()))
        tally.findings[finding.identity] = finding
    return Report(0, effort, [SubjectRun(LoadedSubject("e", "1", "s", None, subject), tally)])


def test_a_safety_law_that_was_never_exercised_fails_above_quick_effort():
    assert report_of("standard").exit_status == 0
    assert report_of("standard", untested="prefix.hit-is-sound").exit_status == 3
    assert report_of("standard", untested="prefix.hit-is-longest").exit_status == 0
    assert report_of("quick", untested="prefix.hit-is-sound").exit_status == 0


def test_an_advisory_law_never_fails_a_run():
    assert report_of("standard", broken_level="advisory").exit_status == 0
    assert report_of("standard", broken_level="policy").exit_status == 1
