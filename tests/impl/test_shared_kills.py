"""`kill -9` of a user of our shared cache: at each step of a call, and at random in a soak."""

import faulthandler
import itertools
import mmap
import multiprocessing
import runpy
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from random import Random

import pytest

from cachelaw_impl.shared import (
    Reference,
    Transaction,
    arena,
    control,
    directory,
    evictor,
    layout,
    membership,
    snapshot,
    space,
    store,
    writer,
)
from cachelaw_oracle.concurrency import faults, soak
from cachelaw_oracle.concurrency.faults import Victim, at_each_step
from cachelaw_oracle.concurrency.payloads import Payloads
from caches.shared_helpers import KIB, MIB, Clock, keys, open_cache, put
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
PAYLOADS, GRACE = Payloads(6000), 10
# Every item takes two of the twelve pages.
FULL = {"capacity_bytes": 48 * KIB, "chunk_bytes": 4080, "grace_seconds": GRACE, "evict_from": 0.8}
PLACES = {"lmdb": FULL, "arena": FULL | {"arena_from_bytes": 1}}
WRITING = {module.__file__ for module in (arena, control, evictor, space, store, writer)}
JOINING = {module.__file__ for module in (control, directory, membership, store)}


@pytest.fixture(scope="module")
def in_a_small_process():
    """Hundreds of forks of this one, which may have loaded torch, would be slow."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda *call: pool.submit(*call).result(10 * faults.PATIENCE_SECONDS)


def item(key):
    return PAYLOADS.make(key).ljust(6100, b"\0")


def look(cache):
    """The keys, once each payload has been checked, and the count of leases."""
    with cache.begin() as transaction:
        for reference in transaction.sizes():
            assert transaction.get(reference) == item(reference.key), reference
    return " ".join(keys(cache)), cache.statistics().leases


def a_commit(cache):
    """It catches up with a release, restores, touches, evicts, stores and leases."""
    transaction = cache.begin()
    transaction.touch("a")
    put(cache, "e", item("e"), lease="released")
    cache.release("released")
    transaction.touch("d")
    transaction.offer("f", item("f"))
    return partial(transaction.commit, "request")


def a_release(cache):
    """Of two commits' leases, whose items go with them since a reset has come between."""
    put(cache, "a", lease="request")
    put(cache, "b", lease="request")
    cache.reset()
    return partial(cache.release, "request")


def a_round_of_the_evictor(cache):
    return cache.evict


def a_reset(cache):
    return cache.reset


CALLS = {
    a_commit: [("b c d e its ours", 2), ("a d e f its ours", 3)],
    a_release: [("a b its ours", 4), ("its ours", 2)],
    a_round_of_the_evictor: [("a b c d its ours", 2), ("c d its ours", 2)],
    a_reset: [("a b c d its ours", 2), ("its ours", 2)],
}


def kill_at_each_step(path, scenario, stride=1, place="arena"):
    """Returns the count of steps, and what a survivor saw, without repeats."""

    def prepare():
        put(cache, "its", item("its"), lease="held")  # After a fork, it is a user of its own.
        for key in "abcd":
            put(cache, key, item(key))
        return scenario(cache)

    clock, seen = Clock(), []
    with open_cache(path, clock, **PLACES[place]) as cache:
        put(cache, "ours", item("ours"), lease="held")
        for victim in at_each_step(prepare, WRITING, stride):
            seen.append(look(cache))
            victim.kill()
            cache._churn()
            assert (look(cache), cache.verify()) == (seen[-1], []), victim.note
            cache.reset()
            for seconds in (0, GRACE - 1e-9):
                clock.advance(seconds)
                cache.evict()
            assert {"its", "ours"} <= set(look(cache)[0].split()), victim.note
            clock.advance(1e-9)
            cache.evict()
            figures = cache.statistics()
            left = look(cache), figures.garbage_bytes, figures.snapshot_pids, figures.writer_pid
            assert left == (("ours", 1), 0, (), None), (victim.note, left)
            assert cache._user().store.arena.pin_within(0, 2**40) is None, victim.note
    return len(seen), [now for now, then in zip(seen, [None, *seen], strict=False) if now != then]


@pytest.mark.parametrize(
    ("scenario", "stride", "place"),
    [
        (a_commit, 1, "arena"),
        (a_release, 1, "arena"),
        (a_reset, 1, "arena"),
        (a_round_of_the_evictor, 5, "arena"),
        pytest.param(a_commit, 1, "lmdb", marks=pytest.mark.thorough),
        pytest.param(a_round_of_the_evictor, 1, "arena", marks=pytest.mark.long),
        pytest.param(a_round_of_the_evictor, 1, "lmdb", marks=pytest.mark.long),
    ],
)
def test_a_kill_at_each_step_leaves_all_or_nothing(
    tmp_path, in_a_small_process, scenario, stride, place
):
    steps, seen = in_a_small_process(kill_at_each_step, tmp_path, scenario, stride, place)
    assert seen == CALLS[scenario]
    assert steps > (150 if scenario is a_commit else 10)


def test_killing_at_each_step_catches_a_release_in_two_halves(tmp_path, monkeypatch):
    append = control.Control.append_releases

    def one_by_one(self, leases):
        for lease in leases:
            append(self, [lease])

    monkeypatch.setattr(control.Control, "append_releases", one_by_one)
    monkeypatch.setitem(globals(), "WRITING", {control.__file__})
    assert ("b its ours", 3) in kill_at_each_step(tmp_path, a_release)[1]


def kill_at_each_step_of_joining(parent, existing, stride):
    """Of the only user, which creates or reopens the cache, and seals it. Returns the count."""
    path, settings, steps = parent / "cache", {"capacity_bytes": MIB, "spare_bytes": MIB}, 0
    if existing:
        with open_cache(path, **settings) as cache:
            put(cache, "a", item("a"))

    def join_and_leave():
        open_cache(path, **settings).close()

    for victim in at_each_step(lambda: join_and_leave, JOINING, stride):
        victim.kill()
        with open_cache(path, **settings) as cache:
            assert look(cache) == ("a" if existing else "", 0), victim.note
            assert (put(cache, "a", item("a")), cache.verify()) == (Reference(0, "a"), [])
        if not existing:
            directory.remove(path)
        steps += 1
    return steps


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.long)])
def test_a_kill_at_each_step_of_opening_and_closing(tmp_path, in_a_small_process, existing, stride):
    steps = in_a_small_process(kill_at_each_step_of_joining, tmp_path, existing, stride)
    assert steps * stride > 100


@pytest.mark.parametrize("kills", [8, pytest.param(300, marks=pytest.mark.long)])
def test_a_cache_whose_only_user_is_killed_at_random_reopens_whole(tmp_path, kills):
    def sender(victim):
        cache = open_cache(tmp_path, **PLACES["arena"])
        victim.stop_here()
        for key in map(str, itertools.count()):
            put(cache, key, item(key))

    random = Random(0)
    for _ in range(kills):
        with Victim(sender) as victim:
            victim.wait()
            victim.resume()
            time.sleep(random.uniform(0.001, 0.01))
        with open_cache(tmp_path, **PLACES["arena"]) as cache:
            assert (cache.discarded, cache.verify(), look(cache)[1]) == (None, [], 0)


@pytest.fixture(scope="module")
def soak_program():
    return runpy.run_path(str(ROOT / "benchmarks" / "shared_soak.py"))


@pytest.mark.thorough
def test_a_short_soak(soak_program, tmp_path):
    soaked, figures = soak_program["run"](operations=5000, kills=14, parent=tmp_path)
    kills = {name: count for name, count in soaked.faults.items() if name.startswith("kill")}
    assert (len(kills), sum(kills.values())) == (10, 14)
    assert min(soaked.operations["commits"], soaked.operations["reads"], figures.admitted) > 0
    assert list(tmp_path.iterdir()) == []


def swap_two_chunks(monkeypatch):
    original = writer.cut

    def swapping(pieces, chunk_bytes):
        chunks = original(pieces, chunk_bytes)
        return [*chunks[1::-1], *chunks[2:]] if len(chunks) > 2 else chunks

    monkeypatch.setattr(writer, "cut", swapping)


def view_without_a_pin(monkeypatch):
    def view(self, extents, length):
        pieces = self.pieces(extents, 0, length)
        return pieces[0] if len(pieces) == 1 else memoryview(bytearray().join(pieces))

    monkeypatch.setattr(arena.Arena, "view", view)


def hide_old_items(monkeypatch):
    """As if a reset followed each commit, and took leased items with it."""
    commit, find = Transaction.commit, snapshot.Snapshot.find

    def commit_and_reset(self, lease):
        return (commit(self, lease), self._member.store.reset())[0]

    def find_current(self, address):
        return find(self, address) if layout.generation_of(address) == self.generation else None

    monkeypatch.setattr(Transaction, "commit", commit_and_reset)
    monkeypatch.setattr(snapshot.Snapshot, "find", find_current)


@pytest.mark.parametrize(
    ("spoil", "failure"),
    [
        (swap_two_chunks, "wrong read|cannot be decoded"),  # The chunks may be those of the tree.
        (view_without_a_pin, "wrong read"),
        (hide_old_items, "lost lease"),
    ],
)
def test_the_soak_catches_a_wrong_cache(soak_program, tmp_path, monkeypatch, spoil, failure):
    spoil(monkeypatch)
    with pytest.raises(AssertionError, match=failure):
        soak_program["run"](operations=10**5, kills=1, parent=tmp_path)


def leaking(_life):
    kept = []
    while True:  # New pages: malloc could use what earlier tests freed, which is resident already.
        kept.append(mmap.mmap(-1, 50_000, flags=mmap.MAP_PRIVATE))
        kept[-1].write(b"x" * 50_000)
        time.sleep(0.0005)
        yield "work"


def hanging(_life):
    yield "work"
    signal.pause()


def crashing(_life):
    faulthandler.disable()
    yield "work"
    signal.raise_signal(signal.SIGBUS)


@pytest.mark.parametrize(
    ("work", "failure"), [(leaking, "leak"), (hanging, "hang"), (crashing, "died of SIGBUS")]
)
def test_the_soak_catches_a_leak_a_hang_and_a_crash(monkeypatch, work, failure):
    if work is hanging:
        monkeypatch.setattr(faults, "PATIENCE_SECONDS", 0.2)

    def let_it_work():  # However late the samples are taken, there is work between them.
        goal = sum(crew.watch()) + 200
        faults.until(lambda: sum(crew.watch()) >= goal, "no work")
        return True

    with soak.Crew([work], ["work"]) as crew, pytest.raises(AssertionError, match=failure):
        soak.soak(crew, [soak.Fault("nothing", let_it_work)] * 4, 1, spared=[0])


def test_a_payload_shows_any_mixture_and_any_other_key():
    payloads = Payloads(10_000)
    first, second = payloads.make("a", 1), payloads.make("a", 2)
    payloads.require_whole("a", first)
    for wrong in (first[:24] + second[24:], first[:-1], payloads.make("b", 1), b"", None):
        with pytest.raises(AssertionError, match="wrong read"):
            payloads.require_whole("a", wrong)
