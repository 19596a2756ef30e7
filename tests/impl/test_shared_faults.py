"""Our shared cache under faults other than a kill: stopped processes, clocks, and damaged files."""

import json
import os
import re
import resource
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from random import Random

import lmdb
import pytest

from cachelaw_impl.shared import (
    DamagedError,
    Inline,
    MissingError,
    OpenError,
    Reference,
    SharedCache,
    layout,
    stopped_users,
    store,
    writer,
)
from cachelaw_impl.shared.settings import PAGE_BYTES
from cachelaw_oracle.concurrency.faults import Victim
from cachelaw_oracle.concurrency.payloads import Payloads
from caches.shared_helpers import (
    KIB,
    MIB,
    Clock,
    data_bytes,
    eventually,
    get,
    keys,
    open_cache,
    put,
    small,
)
from support import cachelaw

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
PAYLOADS, SMALL = Payloads(500 * KIB), Payloads(20 * KIB)


def send(cache, key, lease=None):
    return put(cache, key, PAYLOADS.make(key), lease=lease)


def test_a_stopped_reader_makes_senders_go_inline_and_still_reads_its_snapshot(tmp_path):
    def reader(victim):
        with cache.begin() as transaction:
            victim.stop_here()
            PAYLOADS.require_whole("old", transaction.get(old))

    with open_cache(tmp_path) as cache:
        old, leased = send(cache, "old"), send(cache, "leased", lease="request")
        with Victim(reader) as victim:
            victim.wait()
            *_, last = (send(cache, str(number)) for number in range(600))
            figures = cache.statistics()
            assert last == Inline("599", PAYLOADS.make("599"))
            assert (figures.starved, figures.snapshot_pids) == (True, (victim.pid,))
            assert (stopped_users(tmp_path), "old" in keys(cache)) == ([victim.pid], False)
            PAYLOADS.require_whole("leased", get(cache, leased))
            victim.resume()
            assert victim.wait() == "finished"
        assert {type(send(cache, str(number))) for number in range(600)} == {Reference}
        assert cache.verify() == []


@pytest.mark.parametrize("ending", ["resume", "kill"])
def test_a_stopped_writer_is_named_and_holds_up_only_writes(tmp_path, ending):
    def sender(victim):
        finish = writer.Writer.finish
        writer.Writer.finish = lambda self: (victim.stop_here(), finish(self))
        send(cache, "theirs")

    with open_cache(tmp_path / "cache") as cache, ThreadPoolExecutor(1) as pool:
        leased = send(cache, "leased", lease="request")
        with Victim(sender) as victim:
            victim.wait()
            waiting = pool.submit(send, cache, "ours")
            PAYLOADS.require_whole("leased", get(cache, leased))
            assert cache.statistics().writer_pid == victim.pid
            if ending == "kill":
                shown = cachelaw("cache", "stats", "cache", "--json", "out.json", cwd=tmp_path)
                assert f"stopped     pids {victim.pid}\n" in shown.stdout
                assert f"write lock  pid {victim.pid} for " in shown.stdout
                report = json.loads((tmp_path / "out.json").read_text())
                assert (report["writer_pid"], report["stopped_pids"]) == (victim.pid, [victim.pid])
            assert not waiting.done()
            getattr(victim, ending)()
            assert waiting.result() == Reference(0, "ours")
        assert keys(cache) == ["leased", "ours", "theirs"][: 3 if ending == "resume" else 2]
        assert (cache.statistics().writer_pid, cache.verify()) == (None, [])


def test_an_interrupt_at_any_return_of_a_write_frees_the_lock(tmp_path):
    """Python delivers one after a call. Its traceback lives on, as in a debugger or a log."""

    def interrupt(frame, event, _argument):
        nonlocal countdown
        if event == "c_return" and frame.f_code.co_filename == store.__file__:
            countdown -= 1
            if countdown < 0:
                raise KeyboardInterrupt

    with open_cache(tmp_path) as cache:
        errors = []
        while countdown := len(errors) + 1:
            sys.setprofile(interrupt)
            try:
                cache._churn()
                break
            except KeyboardInterrupt as error:
                errors.append(error)
            finally:
                sys.setprofile(None)
            with Victim(lambda _: cache.reset()) as other:
                assert other.wait() == "finished"
        assert len(errors) > 2


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_after_a_jump_of_the_callers_clock_leases_hold_and_ages_go_on(tmp_path, jump):
    clock, settings = Clock(), {"min_age_seconds": 10, "evict_from": 0}
    with open_cache(tmp_path, clock, **settings) as cache:
        with open_cache(tmp_path, clock, **settings) as dead:
            send(dead, "orphan", lease="request")
        leased = send(cache, "leased", lease="request")
        clock.advance(jump)
        send(cache, "new")
        for seconds, left in [(0, 3), (9.999, 3), (0.001, 1)]:
            clock.advance(seconds)
            cache.evict()
            assert len(keys(cache)) == left
        PAYLOADS.require_whole("leased", get(cache, leased))


def test_a_limit_on_file_size_refuses_a_new_cache_and_leaves_nothing(tmp_path):
    def limited(_victim):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 * MIB, 2 * MIB))
        with pytest.raises(OpenError, match="too large"):
            open_cache(tmp_path / "cache")

    with Victim(limited) as victim:
        assert (victim.wait(), list(tmp_path.iterdir())) == ("finished", [])


def test_killed_readers_that_filled_the_table_give_their_places_back(tmp_path):
    def reader(victim):
        held = [cache.begin() for _ in range(store.MAX_SNAPSHOTS // 2)]
        PAYLOADS.require_whole("a", held[-1].get(reference))
        victim.stop_here()

    with open_cache(tmp_path) as cache:
        reference = send(cache, "a")
        with Victim(reader) as first, Victim(reader) as second:
            assert first.wait() == second.wait() == "stopped"
        PAYLOADS.require_whole("a", get(cache, reference))
        assert cache.statistics().snapshot_pids == ()


def cut_to(length, data):
    os.truncate(data, length)


def cut_and_grow(data):
    length = data.stat().st_size
    os.truncate(data, 3 * PAGE_BYTES)
    os.truncate(data, length)


def overwrite_with_noise(data):
    data.write_bytes(os.urandom(data.stat().st_size))


def overwrite_with_another_cache(data):
    with open_cache(data.parent.with_name("other")) as other:
        put(other, "a", b"another value")
    shutil.copyfile(other.directory / data.name, data)


@pytest.mark.parametrize(
    "damage",
    [partial(cut_to, 0), cut_and_grow, overwrite_with_noise, overwrite_with_another_cache],
    ids=["cut", "cut and grown", "noise", "another cache"],
)
def test_users_outlive_a_data_file_that_is_spoilt_under_them(tmp_path, damage):
    def user(_victim):  # In a process of its own, since to fail is to die of a signal.
        with open_cache(path) as cache:
            reference = send(cache, "a", lease="request")
            earlier, hit = cache.begin(), cache.begin()
            hit.touch("a")
            damage(path / "data.mdb")
            reads = partial(earlier.get, reference), partial(get, cache, reference), earlier.sizes
            for call in (*reads, hit.commit, cache.statistics):
                with pytest.raises(DamagedError, match="truncated or overwritten"):
                    call()
            for transaction in (earlier, cache.begin()):
                assert "a" not in transaction
                transaction.offer("a", b"again")
                assert transaction.commit("request") == [Inline("a", b"again")]
            cache.release("request")
            assert (cache.reset(), cache.evict(), len(cache.verify())) == (1, 0, 2)

    path = tmp_path / "cache"
    with Victim(user) as victim:
        assert victim.wait() == "finished"
    with open_cache(path) as cache:
        assert cache.discarded
        assert (keys(cache), send(cache, "a")) == ([], Reference(0, "a"))


def test_the_evictor_outlives_a_truncated_data_file(tmp_path, caplog):
    with SharedCache(tmp_path, small()) as cache:
        eventually(lambda: cache.statistics().evictor_running)
        evictor = cache._candidate._evictor
        # Its last byte only, since the evictor may be in the middle of a call.
        os.truncate(tmp_path / "data.mdb", data_bytes(cache) - 1)
        eventually(cache._user().store.is_condemned)
    assert (evictor.returncode, caplog.text) == (0, "")


def test_lmdb_never_uses_the_page_that_marks_the_data_file(tmp_path):
    with open_cache(tmp_path, capacity_bytes=MIB, spare_bytes=MIB) as cache:
        opened = cache._user().store
        with opened.environment.begin(write=True) as tree:
            with pytest.raises(lmdb.MapFullError):
                list(map(tree.put, map(layout.chunk_key, range(1000)), [b"?" * 4080] * 1000))
            last_pages = (tmp_path / "data.mdb").read_bytes()[-4 * PAGE_BYTES :]
            tree.abort()
        assert b"?" * 4080 in last_pages
        opened.file.require_ours()


def test_a_newcomer_does_not_make_a_second_write_lock(tmp_path):
    def newcomer(_victim):
        with pytest.raises(DamagedError, match=r"lock\.mdb was removed"):
            open_cache(tmp_path)

    with open_cache(tmp_path):
        (tmp_path / "lock.mdb").unlink()
        with Victim(newcomer) as victim:
            assert victim.wait() == "finished"


@pytest.mark.parametrize("part", ["payload", "metadata"])
def test_a_checksum_catches_a_changed_byte_and_the_cache_is_given_up(tmp_path, caplog, part):
    values = {"payload": b"p" * 9000, "metadata": b"m" * 99}
    with open_cache(tmp_path, checksums=True) as cache:
        sound = send(cache, "sound", lease="request")
        put(cache, "a", **values)
        with cache.begin() as transaction:  # A restored item keeps its checksums.
            transaction.touch("a")
            put(cache, "large", bytes(4 * MIB - cache.statistics().leased_bytes - 2 * KIB))
            assert "a" not in keys(cache)
            [reference] = transaction.commit()
        assert (get(cache, reference), cache.verify()) == (values["payload"], [])
        data = (tmp_path / "data.mdb").read_bytes()
        with (tmp_path / "data.mdb").open("r+b", buffering=0) as file:
            for match in re.finditer(values[part], data):
                os.pwrite(file.fileno(), b"?", match.start() + 50)
        assert "does not match its checksum" in cache.verify()[0]
        with cache.begin() as transaction:
            with pytest.raises(DamagedError, match="checksum"):
                transaction.get(reference) if part == "payload" else transaction.metadata("a")
            assert "sound" not in transaction
        PAYLOADS.require_whole("sound", get(cache, sound))
        assert (put(cache, "b"), cache.statistics().damaged) == (Inline("b", b"x"), True)
        assert caplog.text.count("is damaged") == 1
    with open_cache(tmp_path, checksums=True) as cache:
        assert (cache.discarded, keys(cache)) == ("damage was found in it while it was in use", [])


def use_after_scribbling(path, seed):
    """Returns what came of it. Anything but right data or a typed error fails."""
    random, data = Random(seed), (path / "data.mdb").read_bytes()
    record = data.rindex(layout.address_of(0, b"%d" % random.randrange(30))) + layout.ADDRESS_BYTES
    page = random.randrange(len(data[:-PAGE_BYTES].rstrip(b"\0")) // PAGE_BYTES) * PAGE_BYTES
    place = random.choice([record + random.randrange(40), page + random.randrange(48), page + 4090])
    with (path / "data.mdb").open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), random.randbytes(random.choice([1, 1, 4])), place)
    with SharedCache(path, evictor=False) as cache:
        for key in map(str, range(30)):
            with suppress(DamagedError, MissingError):
                SMALL.require_whole(key, get(cache, Reference(0, key)))
            with suppress(DamagedError), cache.begin() as transaction:
                transaction.touch(key) if key in transaction else transaction.offer(
                    key, SMALL.make(key)
                )
                transaction.commit()
        cache.reset()
        cache.evict()
        found = cache.verify()
        return "discarded" if cache.discarded else "found" if found else "harmless"


@pytest.mark.parametrize("seeds", [20, pytest.param(1000, marks=pytest.mark.long)])
def test_with_checksums_scribbling_on_a_closed_cache_neither_crashes_nor_misleads(tmp_path, seeds):
    def scribble(_victim):
        outcomes = Counter()
        for seed in range(seeds):
            copy = shutil.copytree(cache.directory, tmp_path / "copy", dirs_exist_ok=True)
            outcomes[use_after_scribbling(copy, seed)] += 1
        assert len(outcomes) == 3, outcomes

    settings = {"capacity_bytes": MIB, "spare_bytes": MIB, "chunk_bytes": 4080, "checksums": True}
    with open_cache(tmp_path / "cache", **settings) as cache, cache.begin() as transaction:
        for key in map(str, range(30)):
            transaction.offer(key, SMALL.make(key))
        transaction.commit()
    with Victim(scribble) as victim:
        assert victim.wait() == "finished"
