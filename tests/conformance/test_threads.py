"""An engine that starts threads at import, which a fork does not have."""

import json
import subprocess
import sys

import pytest

from inline import cachelaw, check

ADAPTER = """
import time
from concurrent.futures import ThreadPoolExecutor

from cachetools import LRUCache

from cachelaw import Adapter
from cachelaw_spec.policy import Outcome, Traits

pool = ThreadPoolExecutor(1)
pool.submit(int).result()


class Pooled:
    def __init__(self, config):
        self.cache = LRUCache(config.capacity)

    def access(self, op):
        if not (hit := pool.submit(self.cache.get, op.key).result() is not None):
            self.cache[op.key] = op.value
        return Outcome(hit=hit, resident=frozenset(self.cache))

    def remove(self, op):
        return Outcome(hit=self.cache.pop(op.key, None) is not None, resident=frozenset(self.cache))


class PooledAtOpen(Pooled):
    def __init__(self, config):
        self.cache = pool.submit(LRUCache, config.capacity).result()


class Hangs(Pooled):
    def access(self, op):
        time.sleep(100)


def adapter(kind):
    traits = Traits(evicts_on_demand=False)
    return Adapter("policy", kind, traits=traits, profile="lru", subject=kind.__name__)


pooled, hangs = adapter(Pooled), adapter(Hangs)
both = [pooled, adapter(PooledAtOpen)]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(ADAPTER)
    history = {"format": 1, "contract": "policy", "config": {"capacity": 1}}
    steps = [{"operation": {"op": "access", "key": "a"}}]
    (tmp_path / "history.json").write_text(json.dumps(history | {"steps": steps}))
    return tmp_path


def test_a_right_cache_passes(folder):
    done = check("mine.py:pooled", "--timeout", 1, cwd=folder, histories=5)
    assert (done.returncode, done.results["policy.calls-end"]["verdict"]) == (0, "pass")
    assert done.report["subjects"][0]["histories"] == 5


@pytest.mark.thorough
def test_it_passes_side_by_side_and_measured_and_if_opening_needs_the_threads(folder):
    flags = ("--timeout", 1, "--jobs", 2, "--cover", "mine")
    done = check("mine.py:both", *flags, cwd=folder, histories=5)
    assert done.returncode == 0, done.output
    assert [each["function"] for each in done.report["never_entered"]] == [
        "Hangs.access",
        "adapter",
    ]


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "status"), [("pooled", 0), ("hangs", 1)])
def test_a_replay_blames_the_engine_only_for_its_own_hang(folder, name, status):
    done = cachelaw("replay", "history.json", f"mine.py:{name}", "--timeout", 1, cwd=folder)
    assert (done.returncode, "access hung" in done.stdout) == (status, bool(status))


@pytest.mark.thorough
def test_it_passes_under_pytest(folder):
    declaration = "test_laws = law_tests('mine.py:pooled', effort='quick', timeout_seconds=1)"
    (folder / "test_it.py").write_text(f"from cachelaw import law_tests\n{declaration}")
    command = [sys.executable, "-m", "pytest", "-k", "calls-end"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout
