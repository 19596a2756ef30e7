"""Our shared cache in one process: what generated histories do not reach."""

import time
from random import Random

import lmdb
import pytest

from cachelaw_impl.shared import (
    BusyError,
    ClosedError,
    DamagedError,
    Inline,
    MissingError,
    Reference,
    Settings,
    SharedCache,
    layout,
    store,
    writer,
)
from cachelaw_impl.shared.control import MAX_LEASES
from caches.shared_helpers import (
    KIB,
    MIB,
    Clock,
    data_bytes,
    get,
    in_format_1,
    keys,
    open_cache,
    put,
    small,
)


@pytest.fixture
def cache(tmp_path):
    with open_cache(tmp_path) as opened:
        yield opened


def test_an_exception_leaves_nothing(cache):
    def fail():
        with cache.begin() as transaction:
            transaction.offer("a", 1)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert keys(cache) == []
    assert cache.statistics().snapshot_pids == ()


def test_an_interrupt_in_the_middle_of_a_commit_leaves_nothing(cache, monkeypatch):
    def interrupt(_writer):
        raise KeyboardInterrupt

    put(cache, "old", bytes(3 * MIB))
    with monkeypatch.context() as patch:
        patch.setattr(writer.Writer, "finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            put(cache, "new", bytes(3 * MIB), lease="request")
    cache.release("request")
    assert (keys(cache), cache.verify(), cache.statistics().leases) == (["old"], [], 0)


def test_an_evicted_hit_is_restored_with_its_metadata_or_copied_out(cache):
    payload = Random(0).randbytes(3 * MIB)
    put(cache, "a", payload, metadata={"tokens": 7})
    with cache.begin() as first, cache.begin() as second:
        first.touch("a")
        second.touch("a")
        put(cache, "b", bytes(3 * MIB), lease="request")
        assert first.commit() == [Inline("a", payload)]
        cache.release("request")
        [reference] = second.commit()
    with cache.begin() as transaction:
        assert (transaction.get(reference), transaction.metadata("a")) == (payload, {"tokens": 7})


def test_misses_and_misuse_raise_typed_errors(cache):
    transaction = cache.begin()
    reference = put(cache, "a")
    for call in (transaction.touch, transaction.metadata):
        with pytest.raises(MissingError, match="no 'a'"):
            call("a")
    with pytest.raises(MissingError, match="not yet committed when this transaction began"):
        transaction.get(reference)
    for wrong in ("ab", Inline("a", 1), (-1, "a"), None):
        with pytest.raises(TypeError, match="a generation and a key"):
            transaction.get(wrong)
    with pytest.raises(TypeError, match="named by a str"):
        transaction.commit(7)
    transaction.commit()
    for call in (transaction.commit, lambda: transaction.offer("b", 1), lambda: "a" in transaction):
        with pytest.raises(ClosedError):
            call()
    assert get(cache, [0, "a"]) == b"x"  # As JSON or msgpack delivers it.
    cache.reset()
    with pytest.raises(MissingError, match="generation 0"):
        get(cache, reference)


def test_closing_ends_only_that_users_transactions(cache):
    reference, other = put(cache, "a"), SharedCache(cache.directory, evictor=False)
    theirs, ours = other.begin(), cache.begin()
    other.close()
    other.close()
    for call in (other.begin, other.reset, lambda: theirs.get(reference)):
        with pytest.raises(ClosedError):
            call()
    assert ours.get(reference) == b"x"


def test_ages_are_exact_to_the_nanosecond(tmp_path):
    clock = Clock()
    with open_cache(tmp_path, clock, min_age_seconds=1, evict_from=0) as cache:
        clock.advance(100.99)
        put(cache, "a")
        clock.ns += 10**9 - 1
        assert cache.evict() == 0
        clock.ns += 1
        assert cache.evict() == 1


def test_the_wall_clock_is_not_consulted(tmp_path, monkeypatch):
    with open_cache(tmp_path, min_age_seconds=600, evict_from=0) as cache:
        put(cache, "a")
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        monkeypatch.setattr(time, "time_ns", lambda: int(later * 1e9))
        assert cache.evict() == 0


def test_the_grace_period_is_the_minimum_age_by_default(tmp_path):
    clock = Clock()
    with open_cache(tmp_path, clock, min_age_seconds=5) as cache:
        with open_cache(tmp_path, clock, min_age_seconds=5) as sender:
            put(sender, "a", lease="request")
        for seconds, leases in [(100, 1), (4.999, 1), (0.001, 0)]:
            clock.advance(seconds)
            cache.evict()
            assert cache.statistics().leases == leases


def touch_until_inline(cache, key):
    for count in range(100_000):
        with cache.begin() as transaction:
            transaction.touch(key)
            if isinstance(transaction.commit()[0], Inline):
                return count
    raise AssertionError("the file never filled")


def test_behind_a_stuck_snapshot_commits_go_inline_and_release_and_reset_work(cache):
    for _ in range(4):  # The later times, the file has been used to its end.
        leased = [put(cache, f"leased {n}", n, lease=str(n)) for n in range(100)]
        put(cache, "hot")
        with cache.begin() as stuck:
            assert touch_until_inline(cache, "hot") > 100
            assert cache.statistics().starved
            writes = cache._user().store.environment.info()["last_txnid"]
            assert put(cache, "new", lease="new") == Inline("new", b"x")
            for _ in range(1000):
                cache.reset()
            for number in range(1, 100):
                cache.release(str(number))
            assert cache.evict() == 0
            assert keys(cache) == ["leased 0"]
            assert (cache.statistics().items, cache.statistics().leases) == (1, 1)
            assert cache._user().store.environment.info()["last_txnid"] == writes
            assert (get(cache, leased[0]), stuck.get(leased[99])) == (0, 99)
        cache.release("0")
        assert isinstance(put(cache, "large", bytes(3 * MIB)), Reference)
        assert (cache.statistics().starved, cache.verify()) == (False, [])


def test_a_snapshot_that_begins_as_the_pages_run_out_is_not_blamed(cache, monkeypatch):
    put(cache, "hot")
    snapshots, note = [cache.begin()], store.Store._note_starvation

    def note_after_a_change_of_readers(self):
        snapshots.append(cache.begin())
        snapshots[0].abort()
        note(self)

    monkeypatch.setattr(store.Store, "_note_starvation", note_after_a_change_of_readers)
    while len(snapshots) == 1:
        put(cache, "hot")
    snapshots[1].abort()
    with cache.begin() as transaction:
        transaction.touch("hot")
        assert transaction.commit() == [Reference(0, "hot")]


def test_commits_stop_short_of_the_reserve(cache):
    put(cache, "hot")
    with cache.begin():
        touch_until_inline(cache, "hot")
    assert 0.9 * MIB < data_bytes(cache) - cache.statistics().used_file_bytes < 1.1 * MIB


def test_large_puts_behind_a_stuck_snapshot_go_inline_and_recover(cache):
    with cache.begin():
        answers = [put(cache, str(number), bytes(MIB)) for number in range(40)]
    assert [type(answers[0]), type(answers[-1])] == [Reference, Inline]
    assert {type(put(cache, f"later {n}", bytes(MIB))) for n in range(40)} == {Reference}


def test_the_largest_items_replace_each_other_for_ever(cache):
    assert {type(put(cache, str(n), bytes(4 * MIB - 8 * KIB))) for n in range(12)} == {Reference}


def test_a_commit_larger_than_the_free_pages_keeps_what_it_can(tmp_path):
    with open_cache(tmp_path, capacity_bytes=8 * MIB, spare_bytes=2 * MIB) as cache:
        for turn in range(4):
            with cache.begin() as transaction:
                for number in range(16):
                    transaction.offer(f"{turn} {number}", bytes(500 * KIB))
                kept = [isinstance(answer, Reference) for answer in transaction.commit()]
            assert sum(kept) >= 4
        assert cache.verify() == []


@pytest.mark.parametrize("has_arena", [False, True])
def test_large_items_are_admitted_where_only_scattered_pages_are_free(tmp_path, has_arena):
    if not has_arena:
        in_format_1(tmp_path, capacity_bytes=8 * MIB, spare_bytes=MIB)
    with open_cache(tmp_path, capacity_bytes=8 * MIB, spare_bytes=MIB) as cache:
        for number in range(2048):
            put(cache, str(number), bytes(3000), lease="hold" if number % 2 else None)
        payloads = [Random(number).randbytes(300 * KIB) for number in range(12)]
        for number, payload in enumerate(payloads):
            with cache.begin():  # In a busy cache, some snapshot is always open.
                answer = put(cache, f"large {number}", payload)
            assert get(cache, answer) == payload
        assert cache.verify() == []


def test_tiny_items_fill_the_capacity_before_the_file(cache):
    assert {type(put(cache, str(number))) for number in range(3000)} == {Reference}
    assert cache.statistics().live_bytes == 4 * MIB


@pytest.mark.parametrize("lease", [None, "request"])
@pytest.mark.parametrize("has_arena", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_an_index_that_outgrows_the_spare_room_does_not_jam_the_cache(tmp_path, lease, has_arena):
    clock = Clock()
    settings = {"capacity_bytes": 64 * MIB, "spare_bytes": MIB, "min_age_seconds": 1}
    if not has_arena:
        in_format_1(tmp_path, **settings)
    with open_cache(tmp_path, clock, **settings) as cache:
        for turn in range(270):
            with cache.begin() as transaction:
                for number in range(100 if turn < 170 else 1):
                    transaction.offer(f"{turn} {number}", bytes(3000))
                transaction.commit(lease)
        assert (cache.statistics().live_bytes == 64 * MIB) == has_arena
        cache.release("request")
        clock.advance(1)
        assert cache.evict() > 0
        assert isinstance(put(cache, "new", bytes(3000)), Reference)


def test_leases_that_fill_the_file_do_not_jam_the_cache(tmp_path):
    def lease(count, request):
        with cache.begin() as transaction:
            for key in map(str, range(count)):
                transaction.touch(key) if key in transaction else transaction.offer(key, 1)
            return isinstance(transaction.commit(request)[0], Reference)

    with open_cache(tmp_path, capacity_bytes=MIB, spare_bytes=MIB) as cache:
        for count in (20, 1):
            while lease(count, "finished") and lease(count, "running"):
                pass
        assert cache.statistics().leases > 500
        cache.release("finished")  # Ending every other lease copies all their pages.
        assert lease(20, "new")
        assert cache.verify() == []


def test_churn_of_mixed_sizes_does_not_spread_over_the_file(tmp_path):
    random, source = Random(0), bytes(MIB)
    with open_cache(tmp_path, capacity_bytes=32 * MIB, evict_from=0.9) as cache:
        for number in range(2500):
            put(cache, str(number), source[: round(2 ** random.uniform(10, 20))])
            cache.evict()
        assert 0.9 * 32 * MIB < cache.statistics().used_file_bytes <= 1.25 * 32 * MIB


def test_past_the_limit_of_leases_commits_go_inline(cache, monkeypatch):
    monkeypatch.setattr(writer, "MAX_LEASES", 2)
    answers = [put(cache, "a", lease=request) for request in "xyz"]
    assert list(map(type, answers)) == [Reference, Reference, Inline]
    cache.release("x")
    assert isinstance(put(cache, "a", lease="z"), Reference)


def test_releases_wrap_around_their_ring(cache):
    control = cache._user().store.control
    control.append_releases([(1, 1)] * (MAX_LEASES - 2))
    for request in "abcdef":
        put(cache, request, lease=request)
    cache.reset()
    for request in "abcde":
        cache.release(request)
    assert keys(cache) == ["f"]
    assert (cache.evict(), cache.verify()) == (5, [])


def test_thousands_of_snapshots_can_be_open(cache):
    held = [cache.begin() for _ in range(store.MAX_SNAPSHOTS)]
    with pytest.raises(BusyError, match="4,096"):
        cache.begin()
    assert cache.evict() == 0
    del held[0]  # One that is merely dropped ends too.
    assert put(cache, "a") == Reference(0, "a")


def test_receivers_and_newcomers_never_take_the_write_lock(cache, monkeypatch):
    reference = put(cache, "a", metadata=1)
    cache.close()

    class Watched:
        def __init__(self, *arguments, **options):
            self.real = lmdb.Environment(*arguments, **options)

        def begin(self, **options):
            assert not options.get("write")
            return self.real.begin(**options)

        def __getattr__(self, name):
            assert name != "open_db"
            return getattr(self.real, name)

    monkeypatch.setattr(lmdb, "open", Watched)
    with SharedCache(cache.directory, evictor=False) as receiver, receiver.begin() as transaction:
        assert (transaction.get(reference), transaction.metadata("a")) == (b"x", 1)


def first_key(tree, prefix):
    return next(key for key, _ in tree.cursor() if key.startswith(prefix))


@pytest.mark.parametrize(
    ("damage", "problem", "readable"),
    [
        (lambda tree: tree.delete(layout.chunk_key(1)), "lacks a chunk", False),
        (lambda tree: tree.put(layout.chunk_key(1), b"short"), "wrong length", False),
        (lambda tree: tree.put(layout.chunk_key(1), bytes(30_000)), "wrong length", False),
        (lambda tree: tree.put(layout.chunk_key(99), b"x"), "1 chunks belong to no item", True),
        (lambda tree: tree.delete(first_key(tree, layout.ORDER)), "order of eviction", True),
        (lambda tree: tree.delete(first_key(tree, layout.LEASE)), "leases do not match", True),
        (lambda tree: tree.put(b"t", layout.encode(layout.Totals(0))), "recorded as", True),
        (lambda tree: tree.put(b"i", b"\xc1"), "cannot be read", True),
    ],
)
def test_damage_is_found_and_never_read_as_data(tmp_path, damage, problem, readable):
    with open_cache(tmp_path, chunk_bytes=4080) as cache:
        reference = put(cache, "a", b"a" * 20_000)
        put(cache, "b", b"b" * 20_000, lease="request")
        with cache._user().store.environment.begin(write=True) as tree:
            damage(tree)
        assert problem in " ".join(cache.verify())
        if readable:
            assert get(cache, reference) == b"a" * 20_000
        else:
            with pytest.raises(DamagedError):
                get(cache, reference)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"capacity_bytes": 0}, ValueError),
        ({"capacity_bytes": 4e9}, TypeError),
        ({"max_item_bytes": True}, TypeError),
        ({"min_age_seconds": float("nan")}, ValueError),
        ({"grace_seconds": -1}, ValueError),
        ({"chunk_bytes": 100}, ValueError),
        ({"spare_bytes": 0}, ValueError),
        ({"evict_from": 50}, ValueError),
        ({"max_duty_at": 0.4}, ValueError),
        ({"max_duty": 0}, ValueError),
        ({"checksums": 1}, TypeError),
        ({"arena_from_bytes": 0}, ValueError),
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(settings, error):
    with pytest.raises(error, match=next(iter(settings))):
        Settings(**settings)


def test_a_bad_argument_is_refused_before_anything_is_made(tmp_path):
    with pytest.raises(ValueError, match="evictor=False"):
        SharedCache(tmp_path, small(), clock=Clock())
    with pytest.raises(TypeError, match="nanoseconds"):
        SharedCache(tmp_path, small(), evictor=False, clock=time.monotonic)
    for wrong in ({}, None):
        with pytest.raises(TypeError, match="must be a Settings"):
            SharedCache.temporary(wrong, tmp_path)
    assert list(tmp_path.iterdir()) == []
