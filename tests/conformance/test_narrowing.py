"""`--subject`, `--law` and `--cover`."""

import pytest

from inline import check
from support import unruly

ENGINE = '''
import os
import time

LIMIT = 3


class Keys(list):
    def use(self, key, capacity):
        """Whether it hits."""
        hit = self.drop(key)
        self.append(key)
        del self[:-capacity]
        return hit

    def drop(self, key):
        if hit := key in self:
            self.remove(key)
        return hit

    def hang(self):
        time.sleep(100)

    def before_the_crash(self):
        return 1

    def crash(self):
        os._exit(1)

    def unused(self):
        one = 1
        return one
'''
ADAPTER = """
from mine.keys import Keys

from cachelaw import Adapter
from cachelaw_spec.policy import Outcome, Traits


class Right:
    def __init__(self, config):
        self.keys, self.capacity = Keys(), config.capacity

    def access(self, op):
        return Outcome(hit=self.keys.use(op.key, self.capacity), resident=frozenset(self.keys))

    def remove(self, op):
        return Outcome(hit=self.keys.drop(op.key), resident=frozenset(self.keys))


class Hangs(Right):
    def access(self, op):
        self.keys.hang()


class Crashes(Right):
    def __init__(self, config):
        super().__init__(config)
        self.keys.before_the_crash()

    def access(self, op):
        self.keys.crash()


traits = Traits(evicts_on_demand=False)
every = [Adapter("policy", x, traits=traits, subject=x.__name__) for x in (Right, Hangs, Crashes)]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "keys.py").write_text(ENGINE)
    (tmp_path / "mine" / "idle.py").write_text("def idle():\n    return 1\n")
    (tmp_path / "adapter.py").write_text(ADAPTER)
    return tmp_path


def test_a_subject_alone_gets_the_histories_that_it_gets_among_all(tmp_path):
    alone = check("cachetools", "--subject", "lru", cwd=tmp_path, histories=3).report["subjects"]
    every = check("cachetools", "-j", 1, cwd=tmp_path, histories=3).report["subjects"]
    assert alone == [each for each in every if each["subject"] == "lru"] != []


def test_only_the_named_law_counts_and_other_broken_ones_are_named(tmp_path):
    done = check(unruly("raises"), "--law", "capacity-holds", cwd=tmp_path, histories=5)
    assert (done.returncode, list(done.results)) == (0, ["policy.capacity-holds"])
    assert "left out by --law, and broken: policy.calls-succeed" in done.stdout
    assert not (tmp_path / "cachelaw-findings").exists()
    done = check(unruly("raises"), "--law", "policy.calls-succeed", cwd=tmp_path, histories=5)
    assert (done.returncode, len(done.findings)) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["cachetools", "--subject", "lru", "--subject", "lur"], 2, "no subject 'lur'; there are"),
        (["--law", "prefix.hit-is-sond"], 2, "did you mean prefix.hit-is-sound?"),
        (["--law", "policy.calls-end", "--contract", "prefix"], 2, "is not a law of prefix"),
        (["cachetools", "--law", "prefix.hit-is-sound"], 3, "no adapter for prefix"),
        (["cachetools", "--cover", "absent.module"], 2, "no Python source named 'absent.module'"),
        (["--exec", "true", "--cover", "json"], 2, "cannot measure --exec"),
    ],
)
def test_a_name_that_selects_nothing_is_no_pass(tmp_path, arguments, status, words):
    done = check(*arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (status, True), done.output


def never_entered(done):
    return [each["function"] for each in done.report["never_entered"]]


@pytest.mark.parametrize("flags", [[], ["--in-process"]])
def test_cover_counts_the_statements_inside_functions(folder, flags):
    flags = ("--subject", "Right", "--cover", "mine", *flags)
    done = check("adapter.py:every", *flags, cwd=folder, histories=5)
    assert done.report["coverage"] == [
        {"file": "mine/idle.py", "statements": 1, "covered": 0},
        {"file": "mine/keys.py", "statements": 12, "covered": 7},
    ]
    assert never_entered(done)[:2] == ["idle", "Keys.hang"]
    assert "Keys.crash, Keys.unused" in done.stdout
    assert "7 of 13 statements inside functions (54%)" in done.stdout


@pytest.mark.thorough
def test_cover_hears_from_forks_and_from_workers_that_hang_or_crash(folder):
    flags = ("--cover", "mine.keys", "--jobs", 2, "--timeout", 1)
    done = check("adapter.py:every", *flags, cwd=folder, histories=3)
    assert {cause for _, cause in done.findings} == {"access hung", "access crashed"}
    assert never_entered(done) == ["Keys.crash", "Keys.unused"]
