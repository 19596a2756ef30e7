"""The messages: one JSON object a line, and one reply to each call."""

from typing import Any

import msgspec

FORMAT = 1
MAX_LINE_BYTES = 16 * 2**20


class _Call(msgspec.Struct, tag_field="call", tag=str.lower):
    pass


class _Reply(msgspec.Struct, tag_field="reply", tag=str.lower, forbid_unknown_fields=True):
    pass


class Describe(_Call):
    """Answered by `Described`."""


class Open(_Call):
    """Put a new, empty cache in place of the last one. Answered by `Opened`."""

    contract: str
    subject: str
    config: dict[str, Any]


class Step(_Call):
    """Run an operation on the open cache. Answered by `Observed` or `Raised`."""

    operation: dict[str, Any]


class SubjectDescription(msgspec.Struct, forbid_unknown_fields=True):
    engine: str
    version: str
    contract: str
    subject: str
    traits: dict[str, Any] = {}
    profile: str | None = None


class Described(_Reply):
    format: int
    subjects: list[SubjectDescription]


class Opened(_Reply):
    pass


class Observed(_Reply):
    observation: dict[str, Any]


class Raised(_Reply):
    """The engine raised an exception. That is a finding."""

    exception: str
    message: str = ""
    where: str = ""


class Error(_Reply):
    """The adapter is at fault, and the subject cannot be judged. It may answer any call."""

    message: str


Call = Describe | Open | Step
Reply = Described | Opened | Observed | Raised | Error
