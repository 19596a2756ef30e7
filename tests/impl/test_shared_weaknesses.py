"""The weaknesses that shared-faults.md lists, where no other test takes their very steps."""

import re
from pathlib import Path

from cachelaw_impl.shared import Inline, Reference
from caches.shared_helpers import KIB, MIB, Clock, get, keys, open_cache, put
from support import ROOT

HALF = bytes(2 * MIB - 8 * KIB)
"""Two of these fill the cache."""


def test_a_lease_outlasts_the_minimum_age_and_a_reset(tmp_path):
    clock = Clock()
    with open_cache(tmp_path, clock, min_age_seconds=600, evict_from=0) as cache:
        leased = put(cache, "leased", HALF, lease="request")
        put(cache, "unleased", HALF)
        clock.advance(10**6)
        assert (cache.evict(), get(cache, leased)) == (1, HALF)
        cache.reset()
        assert (cache.evict(), get(cache, leased)) == (0, HALF)


def test_a_transaction_from_before_a_reset_brings_nothing_back(tmp_path):
    with open_cache(tmp_path) as cache, open_cache(tmp_path) as other:
        put(cache, "a", 1)
        with cache.begin() as transaction:
            transaction.touch("a")
            transaction.offer("b", 2)
            other.reset()
            assert transaction.commit() == [Inline("a", 1), Inline("b", 2)]
        assert keys(cache) == []


def test_uses_at_one_instant_keep_their_order(tmp_path):
    with open_cache(tmp_path, Clock()) as cache:
        for key in "zbc":
            put(cache, key, HALF)
        assert keys(cache) == ["b", "c"]


def test_neither_one_commit_nor_several_at_once_pass_the_capacity(tmp_path):
    with open_cache(tmp_path, min_age_seconds=600) as cache:
        transactions = [cache.begin() for _ in range(5)]  # To each, the cache looks empty.
        for number, transaction in enumerate(transactions):
            for letter in "abcdefgh":
                transaction.offer(f"{number}{letter}", HALF)
        kinds = [type(answer) for each in transactions for answer in each.commit()]
        assert kinds == [Reference] * 2 + [Inline] * 38
        assert cache.statistics().live_bytes <= 4 * MIB


def test_the_settings_decide_about_draining_and_young_items(tmp_path):
    def run(**settings):
        with open_cache(tmp_path / str(settings), **settings) as cache:
            *_, third = (put(cache, key, HALF) for key in "abc")
            cache.evict()
            return type(third), keys(cache)

    assert run() == (Reference, ["c"])
    assert run(evict_from=1) == (Reference, ["b", "c"])
    assert run(min_age_seconds=600) == (Inline, ["a", "b"])


def test_a_burst_is_admitted_with_no_evictor_at_all(tmp_path):
    with open_cache(tmp_path) as cache:
        assert {type(put(cache, str(number), HALF)) for number in range(20)} == {Reference}
        assert cache.statistics().evicted_by_commits == 18


def test_the_docs_answer_each_weakness_with_tests_that_exist():
    page = (ROOT / "docs/library/shared-faults.md").read_text()
    rows = re.findall(r"^\| (\d+) \|.*\|(.*)\|$", page, re.MULTILINE)
    assert [int(number) for number, _ in rows] == list(range(1, 22))
    assert all("`test_" in tests for _, tests in rows)
    sources = "".join(file.read_text() for file in Path(__file__).parent.glob("test_shared_*.py"))
    assert set(re.findall(r"`(test_\w+)`", page)) <= set(re.findall(r"def (test_\w+)", sources))
