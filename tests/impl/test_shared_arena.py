"""The arena of our shared cache: reservations, views, and when space is used again."""

import os
import shutil
import tarfile
from random import Random

import numpy as np
import pytest

from cachelaw_impl.shared import (
    DamagedError,
    Inline,
    MissingError,
    Reference,
    SharedCache,
    arena,
    layout,
)
from cachelaw_impl.shared.settings import PAGE_BYTES
from cachelaw_impl.shared.writer import Entry, Writer
from cachelaw_oracle.concurrency.faults import Victim
from cachelaw_oracle.contracts.shared.arena import SCOPES
from cachelaw_oracle.core.history import Step
from cachelaw_spec.shared import arena as spec
from caches.shared_helpers import KIB, MIB, get, keys, open_cache, put
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def cache(tmp_path):
    with open_cache(tmp_path / "cache") as opened:
        yield opened


def noise(seed, length=MIB):
    return np.frombuffer(Random(seed).randbytes(length), np.uint8)


def view(cache, reference):
    with cache.begin() as transaction:
        return transaction.view(reference)


def extents(cache, key):
    with cache.begin() as transaction:
        return transaction._find((0, key)).extents


def churn(cache):
    """Write over all that may be reused."""
    for length in (MIB, 300 * KIB):
        for number in range(12 * MIB // length):
            assert isinstance(put(cache, f"{length} {number}", bytes(length)), Reference)


def is_pinned(cache):
    opened = cache._user().store.arena
    return opened.pin_within(0, opened.length) is not None


def test_a_view_looks_into_the_arena_and_a_small_item_is_copied(cache):
    large = view(cache, put(cache, "large", {"pixels": noise(1), "name": "cat"}))
    small = view(cache, put(cache, "small", noise(2, 9000)))
    assert (large["pixels"].tobytes(), large["name"]) == (noise(1).tobytes(), "cat")
    assert (small.tobytes(), extents(cache, "small")) == (noise(2, 9000).tobytes(), ())
    with (cache.directory / "cachelaw.arena").open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"seen", extents(cache, "large")[0][0])
    assert large["pixels"][:4].tobytes() == b"seen"
    with pytest.raises(MissingError):
        view(cache, Reference(0, "absent"))


def test_a_view_lasts_exactly_as_long_as_anything_refers_to_it(cache):
    part = view(cache, put(cache, "a", [noise(1), noise(2)]))[1][1000:]
    cache.reset()
    cache.close()
    with SharedCache(cache.directory, evictor=False) as later:
        churn(later)
        assert (part == noise(2)[1000:]).all()
        assert (is_pinned(later), later.verify()) == (True, [])
        del part
        assert not is_pinned(later)


def test_a_view_outlasts_the_files(cache):
    kept = view(cache, put(cache, "a", noise(1)))
    cache.close()
    (cache.directory / "data.mdb").unlink()
    with SharedCache(cache.directory, evictor=False) as anew:
        churn(anew)
    shutil.rmtree(cache.directory)
    assert (kept == noise(1)).all()


def test_a_write_to_a_view_changes_nothing_else(cache):
    reference = put(cache, "a", noise(1))
    written, other = view(cache, reference), view(cache, reference)
    written[:] = 7
    assert (written == 7).all()
    assert (other == noise(1)).all()
    assert (get(cache, reference) == noise(1)).all()


def test_a_forked_child_keeps_a_view_and_its_death_ends_it(cache):
    def child(victim):
        victim.stop_here()
        assert (kept[0] == noise(1)).all()
        victim.stop_here()

    kept = [view(cache, put(cache, "a", noise(1)))]
    with Victim(child) as victim:
        victim.wait()
        kept.clear()
        churn(cache)
        victim.resume()
        assert (victim.wait(), is_pinned(cache)) == ("stopped", True)
    assert not is_pinned(cache)


def test_views_that_are_never_dropped_make_commits_go_inline_and_no_worse(cache):
    kept = {}
    while isinstance(answer := put(cache, str(len(kept)), noise(len(kept))), Reference):
        kept[len(kept)] = view(cache, answer)
        if not extents(cache, answer.key):  # LMDB takes it, unless it is leased too.
            put(cache, answer.key, lease="request")
    assert len(kept) >= 7
    assert all((each == noise(seed)).all() for seed, each in kept.items())
    kept.clear()
    cache.release("request")
    assert extents(cache, put(cache, "later", noise(0)).key)


def test_a_snapshot_keeps_the_pages_of_an_evicted_item(cache):
    reference = put(cache, "a", noise(1))
    with cache.begin() as transaction:
        for number in range(30):
            put(cache, str(number), bytes(MIB))
        assert "a" not in keys(cache)
        assert (transaction.get(reference) == noise(1)).all()
        kept = transaction.view(reference)
    churn(cache)
    assert (kept == noise(1)).all()


@pytest.mark.parametrize("holes", [40, 200])
def test_scattered_pages_hold_an_item_and_can_be_viewed(tmp_path, holes):
    settings = {"capacity_bytes": 4 * MIB, "spare_bytes": MIB, "arena_from_bytes": 1}
    with open_cache(tmp_path, batch_bytes=8 * MIB, evict_from=0, **settings) as cache:
        for number in range(1024):  # Every other page stays.
            put(cache, str(number), b"x", lease="request" if number % 2 else None)
        cache.evict()
        put(cache, "the arena's end", bytes(MIB - 8 * KIB), lease="request")
        payload = [noise(1, holes * 2 * KIB - 999), noise(2, holes * 2 * KIB)]
        reference = put(cache, "large", payload, metadata=noise(3, 5000))
        assert len(extents(cache, "large")) > holes // 2
        for found in (view(cache, reference), get(cache, reference)):
            assert [each.tobytes() for each in found] == [each.tobytes() for each in payload]
        with cache.begin() as transaction:
            assert (transaction.metadata("large") == noise(3, 5000)).all()
        assert cache.verify() == []


@pytest.mark.parametrize("ending", ["resume", "kill"])
@pytest.mark.parametrize("rival_key", ["theirs", "ours"])
def test_a_sender_that_stops_in_its_copy_holds_up_nobody(cache, ending, rival_key):
    def sender(victim):
        write = arena.Arena.write
        arena.Arena.write = lambda *arguments: (victim.stop_here(), write(*arguments))
        assert put(cache, "theirs", noise(1)) == Reference(0, "theirs")

    with Victim(sender) as victim:
        victim.wait()
        assert (cache.statistics().writer_pid, is_pinned(cache)) == (None, True)
        churn(cache)
        ours = put(cache, rival_key, noise(2), lease="request")
        getattr(victim, ending)()
        assert ending == "kill" or victim.wait() == "finished"
    assert (get(cache, ours) == noise(2)).all()
    if rival_key == "ours":
        assert ("theirs" in keys(cache)) == (ending == "resume")
    assert (is_pinned(cache), cache.verify()) == (False, [])


def test_a_refused_or_interrupted_commit_keeps_no_reservation(cache, monkeypatch):
    with cache.begin() as transaction:
        transaction.offer("a", bytes(MIB))
        cache.reset()
        assert transaction.commit() == [Inline("a", bytes(MIB))]
    monkeypatch.setattr(arena.Arena, "write", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        put(cache, "a", bytes(MIB))
    assert (is_pinned(cache), keys(cache), cache.verify()) == (False, [], [])


def test_a_truncated_arena_is_noticed_before_it_is_touched(tmp_path):
    def user(_victim):  # In a process of its own, since to fail is to die of a signal.
        with open_cache(tmp_path) as cache:
            reference = put(cache, "a", noise(1))
            os.truncate(tmp_path / "cachelaw.arena", 0)
            assert put(cache, "b", bytes(MIB)) == Inline("b", bytes(MIB))
            for read in (get, view):
                with pytest.raises(DamagedError, match="arena was truncated"):
                    read(cache, reference)

    with Victim(user) as victim:
        assert victim.wait() == "finished"


def test_a_checksum_guards_a_view(tmp_path):
    with open_cache(tmp_path, checksums=True) as cache:
        reference = put(cache, "a", np.zeros(MIB, np.uint8))
        assert not view(cache, reference).any()
        with (tmp_path / "cachelaw.arena").open("r+b") as file:
            file.write(b"?")
        with pytest.raises(DamagedError, match="checksum"):
            view(cache, reference)


@pytest.mark.parametrize(("start", "problem"), [(0, "twice"), (2 * MIB, "neither free nor")])
def test_verify_finds_space_that_is_lost_or_given_out_twice(cache, start, problem):
    put(cache, "a", noise(1))
    opened = cache._user().store
    with opened.environment.begin(write=True) as tree:
        last = layout.ONE.pack(layout.FREE, opened.arena.length)
        tree.put(last, layout.FREE_RANGE.pack(start, 0))
    assert problem in " ".join(cache.verify())


class Phases:
    """The real store, taken through the steps of `cachelaw_spec.shared.arena` one at a time."""

    def __init__(self, cache):
        self.cache, self.store = cache, cache._user().store
        self.entries, self.snapshots, self.views = {}, {}, {}

    def step(self, operation):
        store, actor = self.store, getattr(operation, "actor", None)
        address = layout.address_of(0, getattr(operation, "key", "").encode())
        match operation:
            case spec.Reserve(size=size):
                data = memoryview(operation.key.encode() * size * PAGE_BYTES)
                entry = Entry(address, (len(data), 0, 0, 0, 0), size=1, pieces=[data])
                store._locked(store._reserve, [entry])
                self.entries[actor] = entry
                starts = (range(*extent, PAGE_BYTES) for extent in entry.reserved)
                return spec.Outcome(tuple(at // PAGE_BYTES for each in starts for at in each))
            case spec.Copy():
                store.arena.write(self.entries[actor].reserved, self.entries[actor].pieces)
            case spec.Publish():
                arguments = 0, [self.entries[actor]], None, store.lengths
                assert store.write(lambda: 0, Writer.commit, *arguments) == [True]
            case spec.Delete():
                record = self.cache.begin()._find((0, operation.key))
                store.write(lambda: 0, Writer._delete, address, record)
            case spec.Begin():
                self.snapshots[actor] = store.snapshot()
            case spec.View():
                data, _ = self.snapshots[actor].view(self.snapshots[actor].find(address))
                self.views[actor] = operation.key.encode(), data
        if isinstance(operation, spec.Publish | spec.Crash) and actor in self.entries:
            store.arena.unpin(self.entries.pop(actor).reserved)
        if isinstance(operation, spec.End | spec.Crash):
            self.snapshots.pop(actor, None)
        if isinstance(operation, spec.DropView | spec.Crash):
            self.views.pop(actor, None)
        return spec.Outcome()


def test_the_real_arena_keeps_the_laws_of_the_spec(tmp_path):
    settings = {"capacity_bytes": 2 * PAGE_BYTES, "max_item_bytes": PAGE_BYTES, "spare_bytes": MIB}
    random, scope, seen = Random(0), SCOPES[-1], set()
    with open_cache(tmp_path, **settings) as cache:
        real, state = Phases(cache), spec.State(scope.config)
        assert real.store.arena.length == scope.config.pages * PAGE_BYTES
        for _ in range(6000):
            valid = [each for each in scope.operations(state) if not spec.why_invalid(state, each)]
            [operation] = random.choices(valid, [1 if type(o) is spec.Crash else 9 for o in valid])
            step, before = Step(operation, real.step(operation)), state
            state, violations, _ = spec.judge(state, operation, step.observation)
            assert not violations
            assert all(data == key * len(data) for key, data in real.views.values())
            seen.update(name for name, test in scope.sometimes.items() if test(before, step, state))
    assert seen == set(scope.sometimes)


def test_a_directory_of_format_1_opens_whole_and_stays_so(tmp_path):
    """The release that had only that format wrote it, at commit 81e0bef."""
    with tarfile.open(ROOT / "tests/data/released/shared-cache.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
        archive.extractall(tmp_path)
    path = tmp_path / "cache"
    path.chmod(0o700)
    before = sorted(path.iterdir()), (path / "cachelaw.json").read_bytes()
    pixels = np.arange(150_000, dtype=np.uint32) // 1000
    with open_cache(path, capacity_bytes=2 * MIB, spare_bytes=MIB, grace_seconds=600) as cache:
        assert (cache.discarded, cache.verify()) == (None, [])
        assert keys(cache) == ["large", "leased", "small"]
        assert get(cache, Reference(0, "leased")) == b"from before the reset"
        with cache.begin() as transaction:
            assert (transaction.view(Reference(1, "large"))["pixels"] == pixels).all()
            assert transaction.metadata("small") == {"tokens": 196}
        for number in range(9):
            assert (view(cache, put(cache, str(number), pixels)) == pixels).all()
        assert cache.verify() == []
    assert (sorted(path.iterdir()), (path / "cachelaw.json").read_bytes()) == before
