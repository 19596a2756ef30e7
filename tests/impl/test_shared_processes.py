"""Our shared cache among threads and real processes."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from random import Random

import pytest

from cachelaw_impl.shared import ClosedError, Inline, OpenError, Reference, SharedCache, writer
from cachelaw_oracle.concurrency.faults import Victim
from caches.shared_helpers import KIB, MIB, eventually, exchange, get, keys, open_cache, put, small
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
PRELUDE = f"""
import os, sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
from cachelaw_impl.shared import *
from caches.shared_helpers import *
path = sys.argv[1]
"""


def command(program, path):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(program), str(path)]


@contextmanager
def running(function):
    """A process that has called the function, and now keeps its result and waits to be killed."""
    with Victim(lambda victim: (function(), victim.stop_here(), signal.pause())) as victim:
        assert victim.wait() == "stopped"
        victim.resume()
        yield victim


def output_of(program, path, wrapper=()):
    done = subprocess.run([*wrapper, *command(program, path)], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().strip()


def unshared(*options):
    wrapper = ["unshare", "--map-root-user", *options]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"]).returncode:
        pytest.skip("namespaces are not available")
    return wrapper


def evictors_of(path):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            arguments = (process / "cmdline").read_bytes()
            if b".evictor import" in arguments and arguments.endswith(b"\0%b\0" % bytes(path)):
                found.append(int(process.name))
    return found


def in_a_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_threads_share_one_handle(tmp_path):
    with open_cache(tmp_path) as cache, ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda seed: exchange(cache, seed), range(4))) > 0
        assert (cache.verify(), cache.statistics().leases) == ([], 0)


def test_closing_under_working_threads_gives_them_a_typed_error(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        with open_cache(tmp_path) as cache:
            futures = [pool.submit(exchange, cache, seed, 10**6) for seed in range(3)]
            eventually(lambda: cache.statistics().admitted > 50)
        assert {type(future.exception()) for future in futures} == {ClosedError}


@pytest.mark.parametrize("call", ["release", "close"])
def test_a_finalizer_or_signal_handler_can_interrupt_a_commit(tmp_path, monkeypatch, call):
    finish = writer.Writer.finish

    def interrupted(self):
        monkeypatch.undo()
        sender.release("request") if call == "release" else sender.close()
        finish(self)

    with open_cache(tmp_path) as cache, open_cache(tmp_path) as sender:
        put(sender, "a", lease="request")
        monkeypatch.setattr(writer.Writer, "finish", interrupted)
        assert put(sender, "b") == Reference(0, "b")
        eventually(lambda: (cache.evict(), cache.statistics().leases) == (0, 0))


def test_a_signal_handler_can_close_the_cache_under_a_get(tmp_path):
    program = """
        import signal
        cache = SharedCache.temporary(small(chunk_bytes=4080), path, evictor=False)
        reference = put(cache, "a", bytes(3 * MIB))
        signal.signal(signal.SIGALRM, lambda *_: cache.close())
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            while True:
                get(cache, reference)
        except ClosedError:
            print("closed")
    """
    assert output_of(program, tmp_path) == "closed"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_use_the_handle_that_they_are_given(tmp_path, method):
    context = multiprocessing.get_context(method)
    with open_cache(tmp_path) as cache:
        children = [context.Process(target=exchange, args=(cache, seed)) for seed in (1, 2)]
        for child in children:
            child.start()
        exchange(cache, 0)
        for child in children:
            child.join(120)
        assert [child.exitcode for child in children] == [0, 0]
        figures = cache.statistics()
        assert (cache.verify(), figures.leases, figures.generation) == ([], 0, 6)


def test_the_copies_that_a_process_unpickles_are_one_user(tmp_path):
    with open_cache(tmp_path) as cache:
        task = pickle.dumps(cache)
        put(pickle.loads(task), "a", lease="request")
        with pickle.loads(task) as copy:
            assert copy is not cache
            copy.release("request")
        with pickle.loads(task) as later:
            assert later.statistics().leases == 0


def test_processes_that_create_one_cache_at_once_all_get_it(tmp_path):
    def create(key):
        with open_cache(tmp_path / "cache") as cache:
            put(cache, key)

    context = multiprocessing.get_context("fork")
    children = [context.Process(target=create, args=key) for key in "abcdef"]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    with open_cache(tmp_path / "cache") as cache:
        assert keys(cache) == list("abcdef")


@pytest.mark.parametrize("stray_reference", [False, True])
def test_a_fork_leaves_the_parents_snapshot_and_leases_alone(tmp_path, stray_reference):
    def child():
        with pytest.raises(ClosedError, match="parent"):
            transaction.get(reference)
        transaction.abort()
        with pytest.raises(OpenError) if stray else nullcontext():
            cache.release("request")
        cache.close()

    payload = Random(0).randbytes(MIB)
    with open_cache(tmp_path) as cache:
        reference = put(cache, "a", payload)
        put(cache, "b", lease="request")
        with cache.begin() as transaction:
            stray = transaction._snapshot.tree if stray_reference else None
            in_a_fork(child)
            assert cache.statistics().snapshot_pids == (os.getpid(),)
            for number in range(12):
                put(cache, str(number), bytes(MIB))
            assert transaction.get(reference) == payload
        assert cache.statistics().leases == 1


def test_a_fork_waits_for_another_threads_commit(tmp_path, monkeypatch):
    inside, finish = threading.Event(), writer.Writer.finish

    def slow_finish(self):
        inside.set()
        threading.Event().wait(0.2)
        finish(self)

    def child():
        assert get(cache, Reference(0, "a")) == b"x"
        put(cache, "b")

    monkeypatch.setattr(writer.Writer, "finish", slow_finish)
    with open_cache(tmp_path) as cache, ThreadPoolExecutor(1) as pool:
        pool.submit(put, cache, "a")
        inside.wait()
        in_a_fork(child)
        assert keys(cache) == ["a", "b"]


def test_the_evictor_drains_to_its_threshold_and_clears_up_after_the_dead(tmp_path):
    def lease_and_begin():
        with_no_evictor = open_cache(tmp_path)
        put(with_no_evictor, "leased", bytes(MIB), lease="request")
        return with_no_evictor.begin()

    with SharedCache(tmp_path, small()) as cache:
        with running(lease_and_begin):
            for number in range(5):
                put(cache, str(number), bytes(500 * KIB))
            eventually(lambda: cache.statistics().live_bytes < 2 * MIB)
            assert keys(cache) == ["3", "4", "leased"][-len(keys(cache)) :]
            cache.reset()
            eventually(lambda: cache.statistics().garbage_bytes == 0)
            assert keys(cache) == ["leased"]
        eventually(lambda: not keys(cache) and not cache.statistics().snapshot_pids)
    assert evictors_of(tmp_path) == []


def test_a_killed_readers_pages_come_back_without_an_evictor(tmp_path):
    with open_cache(tmp_path) as cache:
        with running(cache.begin):
            eventually(lambda: isinstance(put(cache, os.urandom(8).hex(), bytes(MIB)), Inline))
        assert {type(put(cache, str(n), bytes(MIB))) for n in range(30)} == {Reference}


def test_a_dead_owner_is_replaced_and_a_dead_evictor_restarted(tmp_path):
    with running(lambda: SharedCache(tmp_path, small())) as owner:
        with SharedCache(tmp_path) as cache:
            eventually(lambda: cache.statistics().evictor_running)
            assert not cache.is_owner
            seen = evictors_of(tmp_path)
            owner.kill()
            eventually(lambda: cache.is_owner and set(evictors_of(tmp_path)).isdisjoint(seen))
            [ours] = eventually(lambda: evictors_of(tmp_path))
            os.kill(ours, signal.SIGKILL)
            eventually(lambda: set(evictors_of(tmp_path)) - {ours})
            put(cache, "a", bytes(3 * MIB))
            eventually(lambda: not keys(cache))
        assert evictors_of(tmp_path) == []


def test_under_a_subreaper_the_evictor_ends_with_a_killed_owner_despite_its_forks(tmp_path):
    program = """
        import ctypes
        ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
        stay, leave = os.pipe()
        if not os.fork():
            cache = SharedCache.temporary(small(), path)
            eventually(lambda: cache.statistics().evictor_running)
            if not os.fork():
                os.close(leave)
                os.read(stay, 1)
                os._exit(7)
            os.kill(os.getpid(), 9)
        print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(2)), os.listdir(path))
    """
    assert output_of(program, tmp_path) == "[-9, 0] []"


def test_the_evictor_of_pid_1_works(tmp_path):
    program = """
        with SharedCache(path, small()) as cache:
            put(cache, "a", bytes(3 * MIB))
            eventually(lambda: not keys(cache))
            print(os.getpid(), cache.statistics().evicted_by_evictor)
    """
    assert output_of(program, tmp_path, unshared("--pid", "--fork", "--kill-child")) == "1 1"


def test_a_second_pid_namespace_is_refused_while_the_first_has_users(tmp_path):
    program = """
        try:
            with open_cache(path) as cache:
                print(os.getpid(), keys(cache))
        except OpenError as error:
            print(error)
    """
    container = unshared("--pid", "--fork", "--kill-child")
    with open_cache(tmp_path) as cache:
        put(cache, "a")
        refusal = output_of(program, tmp_path, container)
        assert "another PID namespace" in refusal
        assert "shareProcessNamespace" in refusal
    assert output_of(program, tmp_path, container) == "1 ['a']"


def test_the_snapshot_of_a_dead_process_is_cleared_by_one_that_gets_its_id(tmp_path):
    program = """
        def child(work):
            with open("/proc/sys/kernel/ns_last_pid", "w") as file:
                file.write("99")
            if not (pid := os.fork()):
                work(open_cache(path))
                os._exit(0)
            return os.waitpid(pid, 0)[0]

        def send(cache):
            kinds = {type(put(cache, str(n), bytes(MIB))).__name__ for n in range(40)}
            print(kinds, cache.statistics().snapshot_pids, flush=True)

        with open_cache(path):
            print(child(lambda cache: (cache.begin(), os.kill(os.getpid(), 9))), child(send))
    """
    output = output_of(program, tmp_path, unshared("--pid", "--fork", "--kill-child"))
    assert output.splitlines() == ["{'Reference'} ()", "100 100"]


@pytest.mark.parametrize("is_alone", [False, True])
def test_a_copy_of_the_directory_costs_a_user_none_of_its_locks(tmp_path, is_alone):
    """To close any descriptor of a file drops the process's POSIX locks on it, which LMDB uses."""

    def newcomer():
        with open_cache(path) as other:
            other.evict()  # It clears the snapshots of the dead.
            assert other.statistics().snapshot_pids == (os.getppid(),)
            for number in range(40):
                put(other, str(number), bytes(MIB if number % 2 else 100 * KIB))

    path, payloads = tmp_path / "cache", [Random(0).randbytes(n) for n in (MIB, 100 * KIB)]
    with open_cache(path) as cache, nullcontext() if is_alone else running(cache.statistics):
        references = [put(cache, str(len(payload)), payload) for payload in payloads]
        with cache.begin() as transaction:
            shutil.copytree(path, tmp_path / "copy")
            in_a_fork(newcomer)
            assert list(map(transaction.get, references)) == payloads
        assert cache.verify() == []


def test_only_abandoned_temporary_caches_are_removed(tmp_path):
    def create():
        put(SharedCache.temporary(small(), tmp_path, evictor=False), "a")

    with running(create):
        [inherited] = tmp_path.iterdir()
        survivor = SharedCache(inherited, evictor=False)
        with running(create):
            assert len(list(tmp_path.iterdir())) == 2
    with survivor, SharedCache.temporary(small(), tmp_path, evictor=False) as new:
        assert set(tmp_path.iterdir()) == {inherited, new.directory}
        assert keys(survivor) == ["a"]


def test_a_full_filesystem_refuses_a_new_cache_and_cannot_hurt_an_open_one(tmp_path):
    program = """
        import contextlib, subprocess
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", path], check=True)
        with open_cache(path + "/first") as cache:
            try:
                open_cache(path + "/second")
            except OpenError as error:
                print(str(error).partition(" for ")[0], os.listdir(path))
            with contextlib.suppress(OSError), open(path + "/filler", "wb") as filler:
                filler.write(bytes(24 * MIB))
            snapshots = [cache.begin() for _ in range(4000)]
            print({type(put(cache, str(n), bytes(MIB))).__name__ for n in range(30)} - {"Inline"})
            print(os.statvfs(path).f_bfree)
    """
    output = output_of(program, tmp_path, unshared("--mount"))
    assert output.splitlines() == ["there is no room ['first']", "{'Reference'}", "0"]


def test_torch_is_not_imported_for_arrays_and_an_unclosed_cache_is_closed_at_exit(tmp_path):
    program = """
        import numpy
        cache = SharedCache.temporary(small(), path)
        reference = put(cache, "a", numpy.arange(3))
        print(get(cache, reference, into=bytearray(99)), "torch" in sys.modules)
    """
    assert output_of(program, tmp_path) == "[0 1 2] False"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.thorough
def test_the_example_runs():
    example = [sys.executable, ROOT / "examples" / "shared_processes.py"]
    done = subprocess.run(example, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("240 images, all as they were sent") == 2
    assert " 0 leases left" in done.stdout
