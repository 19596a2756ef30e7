"""`law_tests` and `LawMachine`, in a user's own pytest run."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from xml.etree import ElementTree

import hypothesis
import pytest
from hypothesis.stateful import invariant, rule, run_state_machine_as_test

from cachelaw import LawMachine, law_tests
from cachelaw.run.results import severity
from cachelaw_spec import contracts
from cachelaw_spec.policy import Access, Pin
from caches import unruly as adapters
from inline import check
from support import ROOT, unruly

PYTEST = (sys.executable, "-m", "pytest", "-p", "cachelaw.pytest_plugin", "-p", "no:cacheprovider")
BARE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
CONFTEST = """
import os
from cachelaw.run import runner
from cachelaw_oracle.search.generator import Generator

Generator.histories = lambda *_: 8
real_search = runner.search

def search(subject, seed, *arguments, **options):
    with open("searches", "a") as log:
        print(seed, os.environ.get("PYTEST_XDIST_WORKER"), file=log)
    return real_search(subject, seed, *arguments, **options)

runner.search = search
"""


def project(folder, tests):
    (folder / "conftest.py").write_text(CONFTEST)
    (folder / "test_it.py").write_text(f"from cachelaw import law_tests\n{tests}")
    return folder


def run_pytest(folder, *arguments):
    """With `.cases`: each test's id, and its outcome as an element of pytest's JUnit file."""
    command = [*PYTEST, "--junitxml=out.xml", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | BARE, capture_output=True, text=True, timeout=600
    )
    assert (folder / "out.xml").exists(), done.stdout + done.stderr
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    done.cases = {case.get("name").partition("@")[0]: next(iter(case), None) for case in cases}
    return done


def searches(folder):
    return [line.split() for line in (folder / "searches").read_text().splitlines()]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    shutil.copytree(ROOT / "tests" / "data" / "format-1", folder, dirs_exist_ok=True)
    for name in ("prefix_adapter.py", "tiny_engine.py"):
        shutil.copy(ROOT / "examples" / name, folder)
    tests = f"""
import prefix_adapter
test_file = law_tests("prefix_adapter.py:adapter")
test_object = law_tests(prefix_adapter.adapter)
test_wrong = law_tests({unruly("raises")!r})
test_known = law_tests({unruly("lora_fault")!r}, known="known.toml")
test_fixed = law_tests({unruly("fixed")!r}, known="known.toml")
test_absent = law_tests(command="./absent")
"""
    flags = ("--cachelaw-effort=quick", "--cachelaw-seed=3", "--cachelaw-json=report.json")
    done = run_pytest(project(folder, tests), *flags)
    done.folder, done.report = folder, json.loads((folder / "report.json").read_text())
    return done


@pytest.mark.parametrize("test", ["test_file", "test_object"])
def test_one_line_gives_a_test_for_each_law(session, test):
    cases = {name: case for name, case in session.cases.items() if name.startswith(test)}
    worst_first = sorted(contracts()["prefix"].laws, key=severity)
    assert list(cases) == [f"{test}[{law.name}]" for law in worst_first]
    assert cases[f"{test}[prefix.hit-is-sound]"] is None
    assert "needs the trait drafts" in cases[f"{test}[prefix.drafts-stay-private]"].get("message")
    assert {case.tag for case in cases.values() if case is not None} == {"skipped"}


def test_a_subject_is_searched_once_with_the_seed_and_effort_given(session):
    assert [seed for seed, _ in searches(session.folder)] == ["3"] * 5
    assert (session.report["seed"], session.report["effort"]) == (3, "quick")


def test_only_the_broken_law_fails_and_it_tells_its_history(session):
    failed = {
        name for name, case in session.cases.items() if case is not None and case.tag != "skipped"
    }
    assert failed == {
        "test_wrong[policy.calls-succeed]",
        "test_fixed[prefix.hit-is-sound]",
        "test_absent[load]",
    }
    text = session.cases["test_wrong[policy.calls-succeed]"].text
    assert "1. remove" in text
    assert (session.folder / re.search(r" replay (\S+)", text)[1]).exists()
    assert session.report["unloaded"][0]["engine"] == "./absent"


def test_a_known_deviation_is_an_expected_failure_until_it_is_fixed(session):
    known = session.cases["test_known[prefix.hit-is-sound]"]
    assert (known.get("type"), "keyed by name" in known.get("message")) == ("pytest.xfail", True)
    assert "FIXED prefix.hit-is-sound" in session.cases["test_fixed[prefix.hit-is-sound]"].text


def test_the_files_in_the_guides_run_as_they_stand(tmp_path):
    text = "".join((ROOT / "docs/guides" / page).read_text() for page in ("adapters.md", "ci.md"))
    for name, source in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(source)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    done = run_pytest(tmp_path, "--cachelaw-effort=quick")
    assert done.returncode == 0, done.stdout
    assert done.cases["test_laws[policy.follows-profile]"] is done.cases["runTest"] is None
    step = re.search(r"run: cachelaw check \S+ (.*)", text)[1]
    assert check("my_adapter.py:adapter", *step.split(), cwd=tmp_path, histories=8).returncode == 0


def test_a_run_that_does_not_use_it_imports_none_of_the_suite(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    heavy = ('cachelaw', 'hypothesis', 'msgspec', 'numpy', 'click', 'rich')\n"
        "    loaded = sorted(name for name in sys.modules if name.startswith(heavy))\n"
        "    assert loaded == ['cachelaw', 'cachelaw.pytest_plugin']\n"
    )
    assert run_pytest(tmp_path).returncode == 0


@pytest.mark.thorough
def test_local_workers_share_a_search(tmp_path):
    project(tmp_path, f"test_laws = law_tests({unruly('lru')!r}, effort='quick')")
    done = run_pytest(tmp_path, "-p", "xdist.plugin", "-n", "2", "-v")
    assert (done.returncode, len(searches(tmp_path))) == (0, 1)
    assert set(re.findall(r"\[(gw\d)\].*PASSED", done.stdout)) == {"gw0", "gw1"}


def socket_worker(folder, resources):
    """Starts execnet's server on a free port of the loopback address, and returns its `--tx`."""
    script = (
        "from execnet import gateway_base; from execnet.script import socketserver as s\n"
        "s.execmodel = gateway_base.get_execmodel('thread')\n"
        "server = s.bind_and_listen('127.0.0.1:0', s.execmodel)\n"
        "print('port', server.getsockname()[1], flush=True)\n"
        "s.startserver(server)"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, env=os.environ | BARE
    )
    resources.enter_context(process)
    resources.callback(process.kill)
    port = next(line for line in process.stdout if line.startswith("port ")).split()[1]
    return f"--tx=socket=127.0.0.1:{port}//chdir={folder}"


@pytest.mark.thorough
def test_a_campaign_over_two_socket_workers_has_one_report(tmp_path):
    project(tmp_path, f"test_laws = law_tests({unruly('raises')!r})")
    flags = ["-p", "xdist.plugin", "--dist=loadgroup", "--cachelaw-seeds=4"]
    with ExitStack() as resources:
        workers = [socket_worker(tmp_path, resources) for _ in range(2)]
        done = run_pytest(tmp_path, *flags, *workers, "--cachelaw-json=merged.json")
    seeds, hosts = zip(*searches(tmp_path), strict=True)
    assert (sorted(seeds), set(hosts)) == (["0", "1", "2", "3"], {"gw0", "gw1"})
    assert done.cases["test_laws[policy.calls-succeed-seed3]"].tag == "failure"

    merged = json.loads((tmp_path / "merged.json").read_text())
    alone = [
        check(unruly("raises"), "--seed", seed, "--in-process", cwd=tmp_path, histories=8).report
        for seed in range(4)
    ]
    assert (merged["seeds"], [each["histories"] for each in merged["subjects"]]) == (4, [32])
    for number, result in enumerate(merged["results"]):
        assert result["exercised"] == sum(each["results"][number]["exercised"] for each in alone)
    causes = [found["cause"] for result in merged["results"] for found in result["findings"]]
    assert causes == ["remove raised KeyError"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "either an engine or a command"),
        ({"engine": "vllm", "command": "x"}, "either an engine or a command"),
        ({"engine": print}, "a cachelaw.Adapter or a list"),
        ({"engine": "vllm", "contracts": "prefx"}, "no contract 'prefx'"),
        ({"engine": "vllm", "effort": "hard"}, "effort is quick"),
    ],
)
def test_a_wrong_declaration_is_refused(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        law_tests(**arguments)


def run_machine(machine, examples):
    settings = hypothesis.settings(
        machine.TestCase.settings,
        max_examples=examples,
        derandomize=True,
        database=None,
        phases=[hypothesis.Phase.generate],
    )
    run_state_machine_as_test(machine, settings=settings)


def test_a_subclass_of_the_machine_adds_rules_and_invariants():
    answers = set()

    class Mine(LawMachine):
        adapter = adapters.lru

        @rule()
        def use_a_hot_key(self):
            answers.add(self.perform(Access("hot")).hit)
            assert self.perform(Pin("hot")) is None  # This cache has no pins.

        @invariant()
        def no_key_twice(self):
            assert len(set(self.cache.keys)) == len(self.cache.keys)

    run_machine(Mine, 10)
    assert answers == {True, False}


def test_the_machine_fails_on_a_broken_law_unless_that_is_accepted():
    class Wrong(LawMachine):
        adapter = adapters.raises

    class Excused(Wrong):
        accepted = (("policy.calls-succeed", "remove raised KeyError"),)

    with pytest.raises(AssertionError, match=r"FAIL policy\.calls-succeed: remove raised KeyError"):
        run_machine(Wrong, 10)
    run_machine(Excused, 10)
