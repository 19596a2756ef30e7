"""The messages: one JSON object a line, and one reply to each call.

The JSON Schema and the reference page are written from these classes and their docstrings.
"""

from typing import Any

import msgspec

FORMAT = 1
MAX_LINE_BYTES = 16 * 2**20


class _Call(msgspec.Struct, tag_field="call", tag=str.lower):
    pass


class _Reply(msgspec.Struct, tag_field="reply", tag=str.lower, forbid_unknown_fields=True):
    pass


class Describe(_Call):
    """Ask which caches the program has."""

    format: int
    """The version of the protocol that the suite speaks."""


class Open(_Call):
    """Put a new, empty cache in place of the last one."""

    contract: str
    subject: str
    config: dict[str, Any]
    """The contract's `Config`."""


class Perform(_Call, tag="step"):
    """Run an operation on the open cache."""

    operation: dict[str, Any]
    """One of the contract's operations, named by its `op`."""


class Join(Open):
    """Leave the last cache, and open the one that several processes share in a directory.

    Only a subject with the trait `processes` gets this call, `pause` or `resume`.
    """

    directory: str
    """Empty for the first process to join, which makes the cache. One process joins at a time."""


class Pause(Perform, tag="pause"):
    """Run a part of an operation, and wait. It is also right to run all of it, as for `step`."""

    at: float
    """About what share of the operation to run, from 0 to 1."""


class Resume(_Call):
    """Run the rest of the paused operation."""


class SubjectDescription(msgspec.Struct, forbid_unknown_fields=True):
    """One cache in one configuration."""

    engine: str
    """For reports and known deviations, as is the version."""
    version: str
    contract: str
    subject: str
    """Tells apart the program's caches for one contract."""
    traits: dict[str, Any] = {}
    """The contract's `Traits`. Those left out are at their defaults."""
    profile: str | None = None
    """The profile whose exact choices the cache claims to make."""
    decides: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """By a law's name, a choice under it that the adapter makes in the engine's place."""


class Described(_Reply):
    """The program's caches."""

    format: int
    """The version of the protocol that the program speaks."""
    subjects: list[SubjectDescription]


class Opened(_Reply):
    """The cache is ready."""


class Paused(_Reply):
    """The operation waits. Next comes `resume`, or the process is killed."""


class Observed(_Reply):
    """The operation ran."""

    observation: dict[str, Any]
    """The contract's answer to that operation."""


class Raised(_Reply):
    """The engine failed in an operation. That is a finding."""

    exception: str
    """The kind of failure. It is part of the finding's cause, so keep it stable."""
    message: str = ""
    where: str = ""


class Error(_Reply):
    """The adapter is at fault, so the subject cannot be judged."""

    message: str


Call = Describe | Open | Perform | Join | Pause | Resume
Reply = Described | Opened | Paused | Observed | Raised | Error

ANSWERS: dict[type, tuple[type, ...]] = {
    Describe: (Described,),
    Open: (Opened,),
    Perform: (Observed, Raised),
    Join: (Opened,),
    Pause: (Paused, Observed, Raised),
    Resume: (Observed, Raised),
}
"""The replies that each call expects. `Error` may answer any."""


def tag(message: Any) -> str:
    """What a message's class is called on the wire."""
    return str(message.__struct_config__.tag)
