"""What the scoreboard looks for, and how it explains what it finds. See the two TOML files."""

from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CURRENT = {
    "vllm": "0.36.0",
    "sglang": "1.0.1",
    "transformers": "5.27.1",
    "lmcache": "0.5.7.post1",
}


class Bug(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A public report. Either it names a `buggy` release, or `beyond` says why none is run."""

    url: str
    engine: str
    fault: str
    law: str
    cause: str = "*"
    subject: str = ""
    buggy: str | None = None
    fixed: str | None = None
    beyond: str | None = None
    wrong_cache: str | None = None

    def __post_init__(self) -> None:
        if (self.buggy is None) != bool(self.beyond and self.wrong_cache):
            raise ValueError("give either `buggy`, or both `beyond` and `wrong_cache`")


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One thing that is wrong in a current release. It may show as several findings."""

    name: str
    engine: str
    fault: str
    shows_as: tuple[str, ...]
    """Patterns for `LAW: CAUSE`. The history that is kept is one of the first that matches."""
    script: str
    subject: str = "*"

    def explains(self, engine: str, subject: str, finding: str) -> bool:
        is_there = engine == self.engine and fnmatchcase(subject, self.subject)
        return is_there and any(fnmatchcase(finding, pattern) for pattern in self.shows_as)


BUGS = msgspec.toml.decode((HERE / "bugs.toml").read_bytes(), type=dict[str, list[Bug]])["bug"]
FAULTS = msgspec.toml.decode((HERE / "faults.toml").read_bytes(), type=dict[str, list[Fault]])[
    "fault"
]
