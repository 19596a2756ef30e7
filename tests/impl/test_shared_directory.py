"""A cache's files: creating, reopening, refusing and discarding them, and `cachelaw cache`."""

import json
import mmap
import os
import shutil
from contextlib import closing

import pytest
from click.testing import CliRunner

from cachelaw.cli.commands.cache import cache as cache_command
from cachelaw.errors import InputError
from cachelaw_impl.shared import (
    DamagedError,
    Inline,
    MismatchError,
    OpenError,
    Reference,
    SharedCache,
    layout,
    membership,
    store,
)
from cachelaw_impl.shared.control import DEPARTURES, SEAL, Control
from cachelaw_impl.shared.settings import PAGE_BYTES
from cachelaw_oracle.concurrency.faults import Victim
from caches.shared_helpers import MIB, Clock, eventually, get, keys, open_cache, put, small

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def path(tmp_path):
    """A closed cache that holds "a"."""
    with open_cache(tmp_path / "cache") as cache:
        put(cache, "a")
    return cache.directory


def reboot(monkeypatch):
    monkeypatch.setattr(membership, "boot_id", lambda: 1)


def test_the_files_are_private_and_have_all_their_blocks(path):
    assert path.stat().st_mode & 0o777 == 0o700
    for file in path.iterdir():
        assert file.stat().st_mode & 0o777 == 0o600
        assert file.stat().st_blocks * 512 >= file.stat().st_size
    lengths = [(path / name).stat().st_size for name in ("data.mdb", "cachelaw.arena")]
    assert sum(lengths) == small().file_bytes + mmap.PAGESIZE


def test_a_cleanly_closed_cache_reopens_whole_after_a_reboot(tmp_path, monkeypatch):
    before, after = Clock(), Clock()
    before.advance(1000)
    with open_cache(tmp_path, before, min_age_seconds=10, evict_from=0) as cache:
        leased = put(cache, "leased", lease="request")
        cache.reset()
        put(cache, "a")
    reboot(monkeypatch)
    with SharedCache(tmp_path, evictor=False, clock=after) as cache:
        assert (cache.discarded, cache.settings.min_age_seconds) == (None, 10)
        assert (get(cache, leased), get(cache, Reference(1, "a"))) == (b"x", b"x")
        assert cache.evict() == 0
        after.advance(10)
        assert cache.evict() == 2


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_cache_left_open_is_discarded_only_after_a_reboot(path, monkeypatch, caplog, rebooted):
    with open_cache(path):
        left_open = shutil.copytree(path, path.with_name("copy"))
    if rebooted:
        reboot(monkeypatch)
    with open_cache(left_open) as cache:
        assert keys(cache) == ([] if rebooted else ["a"])
    assert ("the machine stopped while it was open" in caplog.text) == rebooted


def overwrite(path, start, data):
    with (path / "data.mdb").open("r+b") as file:
        file.seek(start)
        file.write(data)


def another_caches_data(path, name="data.mdb"):
    open_cache(path.with_name("other")).close()
    shutil.copy(path.with_name("other") / name, path)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: os.truncate(path / "data.mdb", 8192), "wrong length"),
        (lambda path: (path / "data.mdb").unlink(), "missing"),
        (lambda path: overwrite(path, 0, b"?" * (path / "data.mdb").stat().st_size), "overwritten"),
        (lambda path: (path / "cachelaw.arena").unlink(), "cachelaw.arena is missing"),
        (lambda path: another_caches_data(path, "cachelaw.arena"), "cachelaw.arena was"),
        (lambda path: overwrite(path, 0, b"?" * 8192), "cannot read"),
        (another_caches_data, "another cache"),
        (lambda path: (path / "cachelaw.control").write_bytes(b""), "wrong length"),
    ],
)
def test_damaged_files_are_discarded_with_a_message(path, caplog, damage, reason):
    damage(path)
    with open_cache(path) as cache:
        assert reason in cache.discarded
        assert cache.discarded in caplog.text
        assert (keys(cache), put(cache, "b")) == ([], Reference(0, "b"))


@pytest.fixture
def checks(monkeypatch):
    """The directories whose every page has been checked."""
    checked, check = [], store.require_sound_pages
    monkeypatch.setattr(store, "require_sound_pages", lambda p: (checked.append(p), check(p)))
    return checked


def test_a_cache_that_is_as_its_users_left_it_opens_without_a_check_of_every_page(path, checks):
    for key in "bc":
        with SharedCache(path) as owner, open_cache(path):
            put(owner, key)
            eventually(lambda: owner.statistics().evictor_running)
    with open_cache(path) as cache:
        assert (keys(cache), checks) == (["a", "b", "c"], [])
    SharedCache.visit(path).close()
    assert checks == [path]


def lose_a_user(path, _monkeypatch):
    with open_cache(path), Victim(lambda victim: (open_cache(path), victim.stop_here())) as victim:
        assert victim.wait() == "stopped"


def forget_the_seal(path, _monkeypatch):
    """As in a cache that was last used by a release which had none."""
    with closing(Control(path / "cachelaw.control")) as control:
        control.words[DEPARTURES] = control.words[SEAL] = 0


def rewrite_and_restore_the_times(path, _monkeypatch):
    before = (path / "data.mdb").stat()
    while (path / "data.mdb").stat().st_ctime_ns == before.st_ctime_ns:
        overwrite(path, 0, (path / "data.mdb").read_bytes()[:1])
        os.utime(path / "data.mdb", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "event", [lose_a_user, forget_the_seal, rewrite_and_restore_the_times, lambda _, m: reboot(m)]
)
def test_after_anything_else_every_page_is_checked_once(path, checks, monkeypatch, event):
    event(path, monkeypatch)
    for _ in range(2):
        with open_cache(path) as cache:
            assert (keys(cache), checks) == (["a"], [path])


def test_a_page_that_is_damaged_in_place_just_after_closing_is_found(path):
    leaf = (path / "data.mdb").read_bytes().index(layout.address_of(0, b"a"))
    open_cache(path).close()
    overwrite(path, leaf - leaf % PAGE_BYTES, b"?" * 16)
    with open_cache(path) as cache:
        assert "LMDB cannot read" in cache.discarded


def test_other_settings_are_refused_by_name(path):
    with pytest.raises(MismatchError, match=f"capacity_bytes={4 * MIB}, not {MIB}"):
        open_cache(path, capacity_bytes=MIB)
    with open_cache(path) as cache:
        assert keys(cache) == ["a"]


@pytest.mark.parametrize("change", [{"format": 3}, {"layout": "arena"}, {"page_bytes": 512}])
def test_another_format_is_refused_and_left_alone(path, change):
    header = path / "cachelaw.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    before = (path / "data.mdb").read_bytes()
    with pytest.raises(MismatchError, match=next(iter(change))):
        open_cache(path)
    assert (path / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff\xfe{", b"[" * 99_999, b'{"\xff": 1}'], ids=len)
def test_an_unreadable_header_is_refused(path, text):
    (path / "cachelaw.json").write_bytes(text)
    with pytest.raises(OpenError, match="not the header of a cache"):
        open_cache(path)


def test_what_is_not_a_private_cache_is_refused_and_left_alone(path, tmp_path, monkeypatch):
    with pytest.raises(OpenError, match="neither a cache nor empty"):
        open_cache(tmp_path)
    with pytest.raises(OpenError, match="not a directory"):
        open_cache(path / "data.mdb")
    for empty in (tmp_path, tmp_path / "absent"):
        with pytest.raises(OpenError, match="there is no cache"):
            SharedCache(empty)
    assert list(tmp_path.iterdir()) == [path]
    path.chmod(0o750)
    with pytest.raises(OpenError, match="chmod 700"):
        open_cache(path)
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    with pytest.raises(OpenError, match="belongs to user"):
        open_cache(path)


def test_an_empty_directory_like_dev_shm_is_not_taken_over(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(OpenError, match="a new directory inside it"):
        open_cache(tmp_path)
    assert (tmp_path.stat().st_mode & 0o7777, list(tmp_path.iterdir())) == (0o1777, [])


def test_a_path_need_not_be_utf_8(tmp_path):
    with open_cache(tmp_path / os.fsdecode(b"\xff")) as cache:
        assert put(cache, "a") == Reference(0, "a")


def test_a_temporary_cache_goes_with_its_last_user(tmp_path):
    first = SharedCache.temporary(small(), tmp_path, evictor=False)
    with SharedCache(first.directory, evictor=False) as second:
        first.close()
        SharedCache.temporary(small(), tmp_path, evictor=False).close()
        assert list(tmp_path.iterdir()) == [second.directory]
    assert list(tmp_path.iterdir()) == []


def test_an_interrupted_temporary_cache_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "posix_fallocate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        SharedCache.temporary(small(), tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_lasting_cache_with_a_temporary_name_is_not_swept(tmp_path):
    with open_cache(tmp_path / "cachelaw-shared-mine") as lasting:
        pass
    SharedCache.temporary(small(), tmp_path, evictor=False).close()
    assert list(tmp_path.iterdir()) == [lasting.directory]


def command(*arguments):
    """`cachelaw cache`, without the cost of starting Python."""
    return CliRunner().invoke(cache_command, list(map(str, arguments)), catch_exceptions=False)


def test_the_command_shows_and_resets_a_cache_in_use(path, tmp_path):
    with open_cache(path) as cache, cache.begin():
        leased = put(cache, "b", bytes(MIB), lease="request")
        shown = command("stats", path, "--json", tmp_path / "out.json").output
        assert "2 items, 1.0 MiB of 4.0 MiB (25%)" in shown
        assert f"pids {os.getpid()}\nwrite lock  free" in shown
        figures = json.loads((tmp_path / "out.json").read_text())
        assert (figures["format"], figures["leases"]) == (1, 1)
        assert "1 leased items remain" in command("reset", path).output
        assert (keys(cache), get(cache, leased)) == (["b"], bytes(MIB))


def test_the_command_verifies(path, tmp_path):
    assert command("verify", path).exit_code == 0
    with open_cache(path) as cache, cache._user().store.environment.begin(write=True) as tree:
        tree.delete(layout.chunk_key(0))
    damaged = command("verify", path)
    assert (damaged.exit_code, "lacks a chunk" in damaged.output) == (1, True)
    with pytest.raises(InputError, match="there is no cache"):
        command("verify", tmp_path / "absent")


def test_the_command_discards_and_removes_nothing(path, tmp_path):
    os.truncate(path / "data.mdb", 8192)
    damaged = command("verify", path)
    assert (damaged.exit_code, "wrong length" in damaged.output) == (1, True)
    for name in ("stats", "reset"):
        with pytest.raises(InputError, match="wrong length"):
            command(name, path)
    assert (path / "data.mdb").stat().st_size == 8192
    with SharedCache.temporary(small(), tmp_path, evictor=False) as cache:
        put(cache, "a")
        abandoned = shutil.copytree(cache.directory, tmp_path / "abandoned")
        outlasting = SharedCache.visit(cache.directory)
    outlasting.close()
    assert "1 items" in command("stats", abandoned).output
    assert (abandoned.exists(), cache.directory.exists()) == (True, False)


@pytest.mark.parametrize("first_call", ["get", "put"])
def test_after_a_blanked_page_gets_raise_a_typed_error_and_puts_go_inline(tmp_path, first_call):
    path, names = tmp_path / "cache", [str(number) for number in range(300)]
    with open_cache(path) as cache, cache.begin() as transaction:
        for name in names:
            transaction.offer(name, b"x")
        transaction.commit()
    address, data = layout.address_of(0, b"150"), (path / "data.mdb").read_bytes()
    with open_cache(path) as cache:
        for start in range(0, len(data), PAGE_BYTES):
            if address + b"\x99" in data[start : start + PAGE_BYTES]:  # The key, then its record.
                overwrite(path, start, bytes(PAGE_BYTES))
        if first_call == "put":
            assert put(cache, "150") == Inline("150", b"x")
        with pytest.raises(DamagedError):
            get(cache, Reference(0, "150"))
        assert put(cache, "new") == Inline("new", b"x")
        assert "damaged     items travel inline" in command("stats", path).output
        in_use = command("verify", path)
    for damaged in (in_use, command("verify", path)):
        assert (damaged.exit_code, "damaged: " in damaged.output) == (1, True)
    with open_cache(path) as cache:
        assert put(cache, "150") == Reference(0, "150")
