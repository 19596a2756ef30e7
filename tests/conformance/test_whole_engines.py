"""What the suite does for whole engines: building once, and replaying a scheduler's history."""

import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import inline
from cachelaw.formats.histories import encode_history
from cachelaw.wire.client import connect
from cachelaw_oracle import History, Step, search
from cachelaw_oracle.contracts.engine.translation import translate
from cachelaw_oracle.core.checker import begin, perform
from cachelaw_spec import engine, scheduler
from cachelaw_spec.kv import Prompt, exact
from cachelaw_spec.universal import Crashed, Hung
from support import ROOT

CONFIG = engine.Config(1, 8, 8, 2)
SEND = engine.Send("a", Prompt((3, 4)))
NEVER_COMPUTED = ROOT / "examples/findings/histories/vllm-kv-never-computed.json"


@pytest.fixture
def prebuilt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def subject(name, seconds=60):
        source = f"{ROOT / 'tests/caches/prebuilt_engines.py'}:ADAPTERS"
        with connect(source, timeout_seconds=seconds) as subjects:
            yield next(each.subject for each in subjects if each.name == name)

    return subject


def builds():
    return len(Path("builds").read_text().splitlines())


@pytest.mark.thorough
def test_a_search_builds_once_for_each_run_of_histories(prebuilt):
    with prebuilt("Slow") as subject:
        tally = search(subject, effort="quick")
    assert (tally.histories, tally.findings, builds()) == (30, {}, 2)


@pytest.mark.parametrize(
    ("name", "device", "count"), [("Slow", "cpu", 1), ("Slow", "cuda", 3), ("Renews", "cuda", 1)]
)
def test_each_history_gets_an_engine_as_good_as_new(prebuilt, monkeypatch, name, device, count):
    monkeypatch.setenv("CACHELAW_DEVICE", device)
    with prebuilt(name) as subject:
        runs = [perform(subject, begin(subject, CONFIG), [SEND, engine.Step()]) for _ in range(3)]
    hits = [run.steps[-1].observation.outputs[0].cached_tokens for run in runs]
    assert (hits, builds()) == ([0, 0, 0], count)


def test_a_crash_of_the_fork_is_the_engines(prebuilt):
    with prebuilt("Crashes") as subject:
        for _ in range(2):
            checker = perform(subject, begin(subject, CONFIG), [SEND, engine.Abort("a")])
            assert isinstance(crash := checker.steps[-1].observation, Crashed)
            assert "signal 11" in crash.how


@pytest.mark.thorough
def test_a_fork_that_hangs_is_ended(prebuilt):
    with prebuilt("Hangs", seconds=2) as subject:
        checker = perform(subject, begin(subject, CONFIG), [SEND, engine.Abort("a")])
        assert checker.steps[-1].observation == Hung()
        with pytest.raises(ProcessLookupError):  # noqa: PT012
            for _ in range(200):
                os.kill(int(Path("hung").read_text()), 0)
                time.sleep(0.05)


def test_a_translated_prompt_goes_on_from_the_models_answer():
    first = scheduler.Arrive("a", Prompt((0, 1)), (2, scheduler.STOP, 1))
    second = scheduler.Arrive("b", Prompt((0, 1, 2, 5)), (1,))
    history = History("scheduler", scheduler.Config(1, 8, 8, 2), (Step(first), Step(second)))
    answer = exact.answer((engine.Layer(),), Prompt((3, 4)), 2)
    assert list(translate(history, engine.Traits(stops=True))) == [
        engine.Send("a", Prompt((3, 4)), 3, stop=answer[1]),
        engine.Send("b", Prompt((3, 4, answer[0], 8))),
    ]


def test_the_contract_alone_checks_our_own_engine(tmp_path):
    flags = (
        "--contract",
        "engine",
        "--subject",
        "full",
        "--law",
        "answer-is-exact",
        "--in-process",
    )
    done = inline.check(*flags, cwd=tmp_path, histories=1)
    assert (done.returncode, done.report["results"][0]["engine"]) == (0, "reference_torch")


def replay(path, source, cwd, contract="engine"):
    return inline.cachelaw("replay", path, source, "--contract", contract, "--in-process", cwd=cwd)


def test_a_schedulers_history_runs_on_a_whole_engine(tmp_path):
    done = replay(NEVER_COMPUTED, "reference_torch", tmp_path)
    assert done.returncode == 0, done.output
    assert "send r2 tokens=[3 3 3] max_tokens=2" in done.stdout


def test_a_hint_that_the_engine_lacks_is_left_out_with_a_note(tmp_path):
    config = scheduler.Config(1, 8, 8, 2, max_drafts=1)
    history = History("scheduler", config, (Step(scheduler.Arrive("a", Prompt((1,)), (1,))),))
    (tmp_path / "drafts.json").write_text(json.dumps(encode_history(history, "default")))
    done = replay("drafts.json", f"{ROOT}/examples/smallest_engine.py:adapter", tmp_path)
    assert (done.returncode, "no setting max_drafts" in done.stdout) == (0, True), done.output


@pytest.mark.parametrize(
    ("source", "contract", "message"),
    [
        (f"{ROOT}/examples/smallest_engine.py:adapter", "engine", "`priorities`"),
        ("reference", "prefix", "cannot run on prefix"),
    ],
)
def test_a_history_that_cannot_be_translated_is_refused(tmp_path, source, contract, message):
    done = replay(NEVER_COMPUTED, source, tmp_path, contract)
    assert (done.returncode, message in done.stderr) == (2, True), done.output
