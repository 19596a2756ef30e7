"""What the runs measured. It is kept in `measured/`, so that the page can be written without them.

An engine's contract has a file with a line for each subject, and a public bug a file of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cachelaw_spec import contracts
from scoreboard.catalogue import CURRENT, FAULTS, HERE, Bug, Fault

Json = dict[str, Any]
MEASURED = HERE / "measured"


class Checked(msgspec.Struct, frozen=True):
    """A standard search of one subject, on seed 0."""

    engine: str
    release: str
    contract: str
    subject: str
    histories: int
    laws: dict[str, list[str]]
    """The laws that have each verdict."""
    findings: list[str]
    """Each as `LAW: CAUSE`."""


class Hunt(msgspec.Struct, omit_defaults=True):
    """The search for a public bug, on its buggy release and then on its fixed one."""

    steps: int
    seconds: float | None = None
    history: Json | None = None
    survives: bool = False
    """The fixed release still shows it."""
    steps_once_fixed: int | None = None
    spares: list["Hunt"] = []
    """What the search met next, kept until the fixed release has shown which is the bug."""
    later_seeds: list["Hunt"] = []
    """The same search of the buggy release, from seed 1 on."""

    @property
    def histories(self) -> list[Json]:
        """One for each seed that found it, and not another fault that the fix has left."""
        return [x.history for x in (self, *self.later_seeds) if x.history and not x.survives]


def checks_file(engine: str, contract: str) -> Path:
    return MEASURED / f"{engine}-{contract}.jsonl"


def hunt_file(bug: Bug) -> Path:
    return MEASURED / f"{bug.engine}-{bug.number}.json"


def read_checks(pattern: str = "*.jsonl") -> list[Checked]:
    decoder = msgspec.json.Decoder(Checked)
    return [
        x for path in sorted(MEASURED.glob(pattern)) for x in decoder.decode_lines(_bytes(path))
    ]


def read_hunt(bug: Bug) -> Hunt | None:
    path = hunt_file(bug)
    return msgspec.json.decode(_bytes(path), type=Hunt) if path.exists() else None


def write_hunt(bug: Bug, hunt: Hunt) -> None:
    hunt_file(bug).write_bytes(msgspec.json.encode(hunt) + b"\n")


def read_history(fault: Fault) -> Json | None:
    return msgspec.json.decode(_bytes(fault.history)) if fault.history.exists() else None


def _bytes(path: Path) -> bytes:
    return path.read_text(encoding="utf-8-sig").encode()


class Found(NamedTuple):
    engine: str
    release: str
    subject: str
    name: str
    """As `LAW: CAUSE`."""


def findings(report: Json) -> Iterator[tuple[Found, Json]]:
    """Each finding of a report, with its history."""
    for result in report["results"]:
        engine, release, _, subject = _origin(result)
        for finding in result["findings"]:
            name = f"{result['law']}: {finding['cause']}"
            yield Found(engine, release, subject, name), finding["history"]


def unexplained(report: Json) -> list[Found]:
    return [found for found, history in findings(report) if not _faults_of(found, history)]


def _faults_of(found: Found, history: Json) -> list[Fault]:
    return [fault for fault in FAULTS if fault.explains(*found) and fault.may_be_in(history)]


def take(report: Json) -> list[Checked]:
    """Keep what a report of `cachelaw check` adds, and return the subjects that it replaced."""
    _keep_histories(report)
    taken = list(_whole_searches(report))
    for new in taken:
        path = checks_file(new.engine, new.contract)
        subjects = {each.subject: each for each in (*read_checks(path.name), new)}
        path.write_bytes(msgspec.json.Encoder().encode_lines(subjects.values()))
    return taken


def _keep_histories(report: Json) -> None:
    """Those of faults that have none, or a longer one."""
    for found, history in findings(report):
        for fault in _faults_of(found, history):
            if (found.name, found.release) == (fault.shows_as[0], fault.seen_on):
                kept = read_history(fault)
                if not kept or len(history["steps"]) < len(kept["steps"]):
                    fault.history.write_bytes(msgspec.json.encode(history) + b"\n")


def _whole_searches(report: Json) -> Iterator[Checked]:
    if (report["effort"], report["seed"]) != ("standard", 0) or report["interrupted"]:
        return
    for subject in report["subjects"]:
        engine, release, contract, name = origin = _origin(subject)
        results = [result for result in report["results"] if _origin(result) == origin]
        has_every_law = len(results) == len(contracts()[contract].laws)
        if has_every_law and release == CURRENT.get(engine) and not subject["error"]:
            laws = defaultdict(list)
            for result in results:
                laws[_verdict(result)].append(result["law"])
            laws.pop("unsupported", None)
            found = sorted(each.name for each, _ in findings({"results": results}))
            yield Checked(engine, release, contract, name, subject["histories"], laws, found)


def _origin(part: Json) -> tuple[str, str, str, str]:
    """A version may go on, after a plus, to name the model runner."""
    return part["engine"], part["version"].partition("+")[0], part["contract"], part["subject"]


def _verdict(result: Json) -> str:
    """A pass that a trait waives, or that the adapter decides, is not the engine's."""
    verdict: str = result["verdict"]
    if verdict == "pass" and result["waivers"]:
        return "waived" if result["waivers"][0]["trait"] else "adapter"
    return verdict
