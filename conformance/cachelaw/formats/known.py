"""The known-deviations file: findings that an engine's team has accepted for now."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from cachelaw.errors import InputError
from cachelaw.formats import codec
from cachelaw.formats.files import FORMAT, check_format, read_text, write_text
from cachelaw.formats.histories import Origin, load_history, save_finding
from cachelaw_oracle import Finding, History
from cachelaw_oracle.core.history import Identity
from cachelaw_spec import contracts


class Entry(msgspec.Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    engine: str
    subject: str
    law: str
    cause: str
    versions: str = ""
    reason: str
    link: str = ""
    history: str


class _KnownFile(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    known: list[Entry] = []


@dataclass(frozen=True)
class Deviation:
    entry: Entry
    history: History
    path: Path = field(default=Path(), compare=False)
    """Of the history."""

    @property
    def identity(self) -> Identity:
        return self.entry.law, self.entry.cause

    def covers(self, origin: Origin) -> bool:
        """A version that cannot be parsed is covered only by an entry without a range."""
        entry, version = self.entry, _parsed(origin.version)
        where = (entry.engine, self.history.contract, entry.subject)
        actual = (origin.engine, origin.contract, origin.subject)
        if [name.strip().lower() for name in where] != [name.lower() for name in actual]:
            return False
        versions = SpecifierSet(entry.versions)
        return not versions or (bool(version) and versions.contains(origin.version, True))


def load_known(path: Path) -> list[Deviation]:
    try:
        data = tomllib.loads(read_text(path))
        check_format(path, data, "a file of known deviations")
        entries = codec.decode(data, _KnownFile).known
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    deviations = []
    for number, entry in enumerate(entries, 1):
        try:
            deviations.append(_load_entry(entry, path.parent))
        except InputError as error:
            raise InputError(f"{path}, entry {number}: {error}") from None
    return deviations


def _load_entry(entry: Entry, folder: Path) -> Deviation:
    # Pasted from a page, a cause may have other spaces. It would then seem to be fixed.
    entry = msgspec.structs.replace(
        entry, law=entry.law.strip().lower(), cause=" ".join(entry.cause.split())
    )
    try:
        SpecifierSet(entry.versions)
    except InvalidSpecifier:
        raise InputError(f"{entry.versions!r} is not a range such as '>=0.11,<0.31'") from None
    if not entry.reason.strip() or not entry.cause:
        raise InputError(f"the {'reason' if entry.cause else 'cause'} is empty")
    path = folder / entry.history.replace("\\", "/")
    history, _ = load_history(path)
    if entry.law not in (law.name for law in contracts()[history.contract].laws):
        raise InputError(f"{history.contract}, the contract of its history, has no {entry.law!r}")
    return Deviation(entry, history, path)


def add_known(path: Path, findings: Iterable[tuple[Origin, Finding]]) -> int:
    """Add the findings that the file lacks, and return how many. All that it has is kept."""
    exists = path.exists()
    present = load_known(path) if exists else []
    document = tomlkit.parse(read_text(path) if exists else f"format = {FORMAT}\n")
    added = 0
    for origin, finding in findings:
        if any(old.covers(origin) and old.identity == finding.identity for old in present):
            continue
        folder = path.parent / f"{path.stem}-histories"
        saved = save_finding(folder, finding, origin)
        version = _parsed(origin.version)
        entry = Entry(
            engine=origin.engine,
            subject=origin.subject,
            law=finding.violation.law.name,
            cause=finding.violation.cause,
            versions=f"=={version.public}" if version else "",
            reason="Not yet reviewed.",
            history=f"{folder.name}/{saved.name}",
        )
        document.setdefault("known", tomlkit.aot()).append(codec.encode(entry))
        added += 1
    write_text(path, tomlkit.dumps(document))
    return added


def _parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None
