"""An earlier report, read for its findings."""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cachelaw.errors import InputError
from cachelaw.formats import codec
from cachelaw.formats.files import check_format, read_json
from cachelaw.formats.histories import Origin, decode_history
from cachelaw_oracle import History
from cachelaw_oracle.core.history import Identity


class _Finding(msgspec.Struct):
    cause: str
    history: dict[str, Any]
    repeats: bool = True


class _Result(msgspec.Struct):
    engine: str
    version: str
    contract: str
    subject: str
    law: str
    findings: list[_Finding]


class _Report(msgspec.Struct):
    results: list[_Result]


class OldFinding(NamedTuple):
    origin: Origin
    identity: Identity
    history: History
    repeats: bool

    def covers(self, origin: Origin) -> bool:
        """Whether it was found on this subject, in whichever version."""
        return self.origin._replace(version=origin.version) == origin


def load_baseline(path: Path) -> list[OldFinding]:
    data = read_json(path)
    check_format(path, data, "a report")
    try:
        results = codec.decode(data, _Report).results
    except ValueError as error:
        raise InputError(f"{path} is not a report of `check --json`: {error}") from None
    findings = []
    for result in results:
        origin = Origin(result.engine, result.version, result.contract, result.subject)
        for each in result.findings:
            try:
                history = decode_history(each.history)
                if history.contract != origin.contract:
                    raise ValueError(f"it is one of {history.contract}")
            except ValueError as error:
                where = f"the history of {result.law}: {each.cause}"
                raise InputError(f"{path}, {where}: {error}") from None
            findings.append(OldFinding(origin, (result.law, each.cause), history, each.repeats))
    return findings
