"""What the scoreboard looks for, and how it explains what it finds. See the two TOML files."""

from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
from packaging.version import Version

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CURRENT = {
    "vllm": "0.36.0",
    "sglang": "1.0.1",
    "transformers": "5.27.1",
    "lmcache": "0.5.7.post1",
    "lmdeploy": "0.18.0",
    "mlx_lm": "0.32.2",
}


class Bug(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A public report. Either it names a `buggy` release, or `beyond` says why none is run."""

    url: str
    engine: str
    fault: str
    law: str = ""
    cause: str = "*"
    subject: str = ""
    buggy: str | None = None
    fixed: str | None = None
    beyond: str | None = None
    wrong_cache: str | None = None
    shares_its_cause: bool = False
    """The fixed release has another fault with this law and cause, so it only gets the history."""
    history_has: tuple[str, ...] = ()
    """If the buggy release has such a fault too: texts that the shrunk history has as JSON."""
    tries: int = 1
    """If no text tells them apart: how many histories are kept, for the fixed release to choose."""
    seeds: int = 1
    """How many seeds it is sought on. It may be missed on one in ten, but not on seed 0."""

    def __post_init__(self) -> None:
        if bool(self.buggy) == bool(self.beyond):
            raise ValueError("give either `buggy` or `beyond`")
        if bool(self.law) != bool(self.buggy or self.wrong_cache):
            raise ValueError("`law` goes with `buggy` or `wrong_cache`")

    @property
    def number(self) -> str:
        return self.url.rpartition("/")[2]


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One thing that is wrong in a current release. It may show as several findings."""

    name: str
    engine: str
    fault: str
    shows_as: tuple[str, ...]
    """Patterns for `LAW: CAUSE`. The first is no pattern: it is what the saved history shows."""
    script: str
    needs: str
    """The settings and circumstances without which a running engine never meets it."""
    subject: str = "*"
    reported: tuple[str, ...] = ()
    """The addresses of others' reports of this very fault."""
    relatives: tuple[str, ...] = ()
    """Those of a closely related one."""
    client_saw: str = ""
    """What came of it on the whole engine, where that has been tried."""
    found_by: str = ""
    """The search that meets it, if the standard one on seed 0 does not."""
    release: str = ""
    """The last release that has it, if that is not the current one."""
    history_has: tuple[str, ...] = ()
    """Texts that every history of it has as JSON. They tell it from others that show the same."""

    @property
    def seen_on(self) -> str:
        return self.release or CURRENT[self.engine]

    @property
    def history(self) -> Path:
        return ROOT / "examples" / "findings" / "histories" / f"{self.name}.json"

    def explains(self, engine: str, release: str, subject: str, finding: str) -> bool:
        """One that has been fixed explains nothing in later releases."""
        if engine != self.engine or (self.release and Version(release) > Version(self.release)):
            return False
        return fnmatchcase(subject, self.subject) and any(
            fnmatchcase(finding, pattern) for pattern in self.shows_as
        )

    def may_be_in(self, history: object) -> bool:
        text = msgspec.json.encode(history).decode()
        return all(mark in text for mark in self.history_has)


BUGS = msgspec.toml.decode((HERE / "bugs.toml").read_bytes(), type=dict[str, list[Bug]])["bug"]
FAULTS = msgspec.toml.decode((HERE / "faults.toml").read_bytes(), type=dict[str, list[Fault]])[
    "fault"
]


def is_explained(engine: str, release: str, subject: str, finding: str) -> bool:
    return any(fault.explains(engine, release, subject, finding) for fault in FAULTS)
