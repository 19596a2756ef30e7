"""The history file: a configuration, and operations with what was observed."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cachelaw.errors import InputError
from cachelaw.formats import codec
from cachelaw.formats.files import FORMAT, check_format, read_json, write_text
from cachelaw_oracle import Finding, History, Step
from cachelaw_oracle.core.history import Span
from cachelaw_spec import Contract, contracts
from cachelaw_spec.universal import Crashed, Failure, Hung, Raised

MAX_STEPS = 10_000
_FAILURES: dict[str, type] = {"raised": Raised, "crashed": Crashed, "hung": Hung}


class Origin(NamedTuple):
    """A subject, as files name it."""

    engine: str
    version: str
    contract: str
    subject: str


class _StepFile(msgspec.Struct, forbid_unknown_fields=True):
    operation: dict[str, Any]
    observation: dict[str, Any] | None = None
    failure: dict[str, Any] | None = None
    span: dict[str, Any] | None = None


class _HistoryFile(msgspec.Struct):
    contract: str
    config: dict[str, Any]
    steps: list[_StepFile]
    subject: str | None = None


def encode_history(history: History, subject: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "contract": history.contract,
        "subject": subject,
        "config": codec.encode(history.config),
        "steps": [_encode_step(step) for step in history.steps],
    }


def _encode_step(step: Step) -> dict[str, Any]:
    data = {"operation": codec.encode_operation(step.operation)}
    if isinstance(step.observation, Failure):
        kind = type(step.observation).__name__.lower()
        data["failure"] = {"kind": kind, **codec.encode(step.observation)}
    elif step.observation is not None:
        data["observation"] = codec.encode(step.observation)
    if step.span:
        data["span"] = codec.encode(step.span)
    return data


def save_finding(folder: Path, finding: Finding, origin: Origin) -> Path:
    law, cause = finding.identity
    notes = {"engine": origin.engine, "version": origin.version, "law": law, "cause": cause}
    title = f"{origin.engine} {law.partition('.')[2]} {cause}"
    return save_history(folder, title, encode_history(finding.history, origin.subject) | notes)


def save_history(folder: Path, title: str, data: dict[str, Any]) -> Path:
    """Write an encoded history, a step to a line, under a name that no other history has."""
    steps = ",\n".join(f"    {json.dumps(step)}" for step in data["steps"])
    head = "".join(
        f"  {json.dumps(k)}: {json.dumps(v)},\n" for k, v in data.items() if k != "steps"
    )
    text = f'{{\n{head}  "steps": [\n{steps}\n  ]\n}}\n'
    words = re.sub(r"[^a-z0-9]+", "-", title.lower())[:80].strip("-")
    digest = hashlib.sha256(text.encode()).hexdigest()
    for length in range(6, len(digest)):  # The user may have edited one, and kept its name.
        path = folder / f"{words}-{digest[:length]}.json"
        with suppress(OSError):
            if path.read_bytes() != text.encode():
                continue
        break
    write_text(path, text)
    return path


def load_history(path: Path) -> tuple[History, str | None]:
    """The history in a file, and the subject that it was recorded on."""
    data = read_json(path)
    check_format(path, data, "a history")
    if "results" in data:
        raise InputError(f"{path} is a report; each of its findings has a `history` to replay")
    try:
        return decode_history(data), data.get("subject")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def decode_history(data: Any) -> History:
    """Raises ValueError, naming the place, if the data is not a history."""
    file = codec.decode(data, _HistoryFile)
    if file.contract not in contracts():
        raise ValueError(f"no contract {file.contract!r}; there are {', '.join(contracts())}")
    if not 1 <= len(file.steps) <= MAX_STEPS:
        raise ValueError(f"a history has from 1 to {MAX_STEPS} steps, not {len(file.steps)}")
    contract, place, steps = contracts()[file.contract], "config", []
    try:
        config: Any = codec.decode(file.config, contract.config)
        for number, step in enumerate(file.steps, 1):
            place = f"step {number}"
            span = None if step.span is None else codec.decode(step.span, Span)
            steps.append(replace(_decode_step(contract, step), span=span))
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
    return History(contract.name, config, tuple(steps))


def _decode_step(contract: Contract, step: _StepFile) -> Step:
    operation = codec.decode_operation(contract, step.operation)
    if step.failure is not None:
        fields = dict(step.failure)
        kind = _FAILURES.get(str(fields.pop("kind", None)))
        if kind is None:
            raise ValueError(f"the `kind` of a failure is one of {', '.join(_FAILURES)}")
        return Step(operation, codec.decode(fields, kind))
    if step.observation is None:
        return Step(operation)
    return Step(operation, codec.decode(step.observation, contract.operations[type(operation)]))
