"""A cache's directory: whose it is, what it says of itself, and removing it."""

import dataclasses
import os
import stat
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from cachelaw_impl.shared.datafile import ARENA_FILE, DATA_FILE, READERS_FILE
from cachelaw_impl.shared.errors import MismatchError, OpenError
from cachelaw_impl.shared.layout import FORMAT, PAYLOAD_LAYOUTS
from cachelaw_impl.shared.locks import OPEN_CLOSE, USERS, Locks
from cachelaw_impl.shared.settings import PAGE_BYTES, Settings

HEADER_FILE, LOCKS_FILE, CONTROL_FILE = "cachelaw.json", "cachelaw.locks", "cachelaw.control"
CLAIMS_FILE = "claims"
"""Where senders may agree on which of them computes a new item. The cache only removes it."""
TEMPORARY_PREFIX = "cachelaw-shared-"
_DRAFT_FILE = "cachelaw.json.new"
_MAX_HEADER_BYTES = 16384


class Header(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    layout: str = PAYLOAD_LAYOUTS[FORMAT]
    page_bytes: int = PAGE_BYTES
    temporary: bool
    settings: Settings

    @property
    def has_arena(self) -> bool:
        return self.format > 1


def prepare(path: Path, *, create: bool) -> None:
    """See that this is a private directory, and either a cache or fit to become one."""
    if create:
        with suppress(FileExistsError):
            path.mkdir(0o700, parents=True)
    elif not path.exists():
        raise OpenError(f"there is no cache in {path}: it does not exist")
    status = path.stat()
    if not stat.S_ISDIR(status.st_mode):
        raise OpenError(f"{path} is not a directory")
    if status.st_uid != os.geteuid():
        raise OpenError(f"{path} belongs to user {status.st_uid}, and this is user {os.geteuid()}")
    names = {entry.name for entry in path.iterdir()} - {LOCKS_FILE, _DRAFT_FILE}
    if not (path / HEADER_FILE).exists():
        if not create:
            raise OpenError(f"there is no cache in {path}: it has no {HEADER_FILE}")
        if status.st_mode & stat.S_ISVTX:  # To root, an empty /dev/shm would otherwise be fit.
            raise OpenError(f"{path} is for all users; name a new directory inside it")
        if names:
            raise OpenError(f"{path} is neither a cache nor empty: it holds {min(names)!r}")
        path.chmod(0o700)
    elif path.stat().st_mode & 0o077:
        raise OpenError(f"other users have access to {path}; run chmod 700 on it")


def read_header(path: Path) -> Header:
    file = path / HEADER_FILE
    with file.open("rb") as stream:
        text = stream.read(_MAX_HEADER_BYTES)
    try:
        found = msgspec.json.decode(text, type=dict[str, Any])
        known = next((each for each in PAYLOAD_LAYOUTS if each == found.get("format")), FORMAT)
        ours = {"format": known, "layout": PAYLOAD_LAYOUTS[known], "page_bytes": PAGE_BYTES}
        for name, value in ours.items():
            if found.get(name) != value:
                theirs = f"{name} {found.get(name)!r:.40}"
                raise MismatchError(f"the cache in {path} has {theirs}, and {value!r} is needed")
        return msgspec.convert(found, Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise OpenError(f"{file} is not the header of a cache: {error}") from None


def write_header(path: Path, header: Header) -> None:
    descriptor = os.open(path / _DRAFT_FILE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "wb") as stream:
        stream.write(msgspec.json.format(msgspec.json.encode(header)) + b"\n")
        stream.flush()
        if not header.temporary:
            os.fsync(descriptor)
    (path / _DRAFT_FILE).replace(path / HEADER_FILE)


def check_settings(path: Path, recorded: Settings, wanted: Settings) -> None:
    differences = [
        f"{name}={value}, not {getattr(wanted, name)}"
        for name, value in dataclasses.asdict(recorded).items()
        if value != getattr(wanted, name)
    ]
    if differences:
        raise MismatchError(
            f"the cache in {path} has {'; '.join(differences)}. "
            "Pass no settings to use it as it is, or remove the directory"
        )


def remove_contents(path: Path) -> None:
    for name in (CONTROL_FILE, DATA_FILE, READERS_FILE, ARENA_FILE):
        (path / name).unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove the cache's own files, and the directory unless someone has put others there."""
    remove_contents(path)
    for name in (CLAIMS_FILE, _DRAFT_FILE, HEADER_FILE, LOCKS_FILE):
        (path / name).unlink(missing_ok=True)
    with suppress(OSError):
        path.rmdir()


def remove_abandoned(parent: Path) -> None:
    """Remove this user's temporary caches that no process has open."""
    for path in parent.glob(f"{TEMPORARY_PREFIX}*"):
        with suppress(OSError, OpenError):
            prepare(path, create=False)
            if not path.is_symlink() and read_header(path).temporary:
                with closing(Locks(path / LOCKS_FILE)) as locks:
                    if locks.take(OPEN_CLOSE) and not locks.held_by_another(USERS):
                        remove(path)
