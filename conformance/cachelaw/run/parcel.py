"""A subject's run as JSON, to travel from the process or host that made it."""

from collections import Counter
from typing import Any

import msgspec

from cachelaw.formats import codec
from cachelaw.formats.histories import decode_history, encode_history
from cachelaw.formats.known import Entry
from cachelaw.run.results import Fate, SubjectRun
from cachelaw.wire.client import recorded_subject
from cachelaw.wire.messages import SubjectDescription
from cachelaw_oracle import Finding, Tally
from cachelaw_oracle.core.history import Identity
from cachelaw_oracle.search.loop import Races
from cachelaw_spec import Violation

_PLAIN = ("fixed", "error", "only", "also_broken")
"""The fields of a run that travel as they are."""


class _Finding(msgspec.Struct):
    violation: Violation
    history: dict[str, Any]
    repeats: bool


class _Run(msgspec.Struct):
    subject: SubjectDescription
    spawns: bool
    counts: tuple[int, int, dict[str, int], int, Races]
    findings: list[_Finding]
    known: list[Entry]
    baseline: list[tuple[Identity, Fate]]
    error_history: dict[str, Any] | None
    fixed: list[Entry]
    error: str | None
    only: frozenset[str]
    also_broken: list[str]


def pack(run: SubjectRun) -> bytes:
    loaded, tally, subject = run.loaded, run.tally, run.loaded.subject
    parcel = _Run(
        SubjectDescription(
            *loaded.origin, codec.encode(subject.traits), loaded.profile, {**loaded.decides}
        ),
        subject.spawn is not None,
        (tally.histories, tally.steps, dict(tally.exercised), tally.unrepeated, tally.races),
        [
            _Finding(each.violation, encode_history(each.history, loaded.name), each.repeats)
            for each in tally.findings.values()
        ],
        list(run.known.values()),
        list(run.baseline.items()),
        encode_history(run.error_history, loaded.name) if run.error_history else None,
        **{name: getattr(run, name) for name in _PLAIN},
    )
    return msgspec.json.encode(parcel)


def unpack(data: bytes) -> SubjectRun:
    parcel = msgspec.json.decode(data, type=_Run)
    found = [Finding(x.violation, decode_history(x.history), x.repeats) for x in parcel.findings]
    histories, steps, exercised, unrepeated, races = parcel.counts
    return SubjectRun(
        recorded_subject(parcel.subject, parcel.spawns),
        Tally(
            histories, steps, Counter(exercised), {x.identity: x for x in found}, unrepeated, races
        ),
        {(entry.law, entry.cause): entry for entry in parcel.known},
        baseline=dict(parcel.baseline),
        error_history=decode_history(parcel.error_history) if parcel.error_history else None,
        **{name: getattr(parcel, name) for name in _PLAIN},
    )
