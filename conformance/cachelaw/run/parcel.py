"""A subject's run as JSON, to travel from the process or host that made it."""

from collections import Counter
from typing import Any

import msgspec

from cachelaw.formats import codec
from cachelaw.formats.histories import decode_history, encode_history
from cachelaw.run.known import Entry
from cachelaw.run.results import SubjectRun
from cachelaw.wire.client import recorded_subject
from cachelaw.wire.messages import SubjectDescription
from cachelaw_oracle import Finding, Tally
from cachelaw_oracle.search.loop import Races
from cachelaw_spec import Violation


class _Finding(msgspec.Struct):
    law: str
    cause: str
    expected: str
    observed: str
    history: dict[str, Any]
    repeats: bool


class _Run(msgspec.Struct):
    subject: SubjectDescription
    histories: int
    steps: int
    unrepeated: int
    exercised: dict[str, int]
    findings: list[_Finding]
    known: list[Entry]
    fixed: list[Entry]
    error: str | None
    error_history: dict[str, Any] | None
    spawns: bool
    races: Races
    only: frozenset[str]
    also_broken: list[str]


def pack(run: SubjectRun) -> bytes:
    loaded, tally, subject = run.loaded, run.tally, run.loaded.subject
    where = (loaded.engine, loaded.version, subject.contract.name, loaded.name)
    findings = [
        _Finding(
            *finding.identity,
            finding.violation.expected,
            finding.violation.observed,
            encode_history(finding.history, loaded.name),
            finding.repeats,
        )
        for finding in tally.findings.values()
    ]
    parcel = _Run(
        SubjectDescription(*where, codec.encode(subject.traits), loaded.profile),
        tally.histories,
        tally.steps,
        tally.unrepeated,
        dict(tally.exercised),
        findings,
        list(run.known.values()),
        run.fixed,
        run.error,
        encode_history(run.error_history, loaded.name) if run.error_history else None,
        subject.spawn is not None,
        tally.races,
        run.only,
        run.also_broken,
    )
    return msgspec.json.encode(parcel)


def unpack(data: bytes) -> SubjectRun:
    parcel = msgspec.json.decode(data, type=_Run)
    loaded = recorded_subject(parcel.subject, parcel.spawns)
    laws = {law.name: law for law in loaded.subject.contract.laws}
    tally = Tally(parcel.histories, parcel.steps, Counter(parcel.exercised))
    tally.unrepeated, tally.races = parcel.unrepeated, parcel.races
    for each in parcel.findings:
        violation = Violation(laws[each.law], each.cause, each.expected, each.observed)
        finding = Finding(violation, decode_history(each.history), each.repeats)
        tally.findings[finding.identity] = finding
    known = {(entry.law, entry.cause): entry for entry in parcel.known}
    error_history = decode_history(parcel.error_history) if parcel.error_history else None
    run = SubjectRun(loaded, tally, known, parcel.fixed, parcel.error, error_history)
    run.only, run.also_broken = parcel.only, parcel.also_broken
    return run
