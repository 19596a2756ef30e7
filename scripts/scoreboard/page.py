"""The scoreboard as Markdown, from the results of the runs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from cachelaw_spec import contracts
from scoreboard.catalogue import BUGS, CURRENT, FAULTS, Bug, Fault

Json = dict[str, Any]
VERDICTS = ("fail", "pass", "unexercised", "unsupported")
"""Of an engine's subjects, the one whose verdict comes first here speaks for all."""


@dataclass
class Scoreboard:
    reports: Mapping[str, Json]
    hunts: Mapping[tuple[str, str], Json]
    histories: dict[str, Json] = field(default_factory=dict)
    """By the name of its fault, the history that the page links to."""
    problems: list[str] = field(default_factory=list)

    def tables(self) -> dict[str, str]:
        within = [bug for bug in BUGS if bug.buggy]
        return {
            "faults": _table(("Engine", "Fault", "Shows as", "Evidence"), self._faults()),
            "bugs": _table(
                ("Report", "Fault", "Buggy release", "CPU seconds", "Steps", "Fixed release"),
                map(self._bug, within),
            ),
            "beyond": _table(
                ("Report", "Fault", "Why it is not run", "Wrong cache", "Caught by"),
                (
                    (_link(bug), bug.fault, bug.beyond, f"`{bug.wrong_cache}`", f"`{bug.law}`")
                    for bug in BUGS
                    if not bug.buggy
                ),
            ),
            "matrix": _table(("Law", "Level", *map(_title, self.reports)), self._laws()),
        }

    def _faults(self) -> Iterator[tuple[str, ...]]:
        explained: dict[Fault, list[tuple[str, Json]]] = defaultdict(list)
        for report in self.reports.values():
            self.problems += unexplained(report)
            for engine, subject, name, history in _findings(report):
                for fault in (each for each in FAULTS if each.explains(engine, subject, name)):
                    explained[fault].append((name, history))
        for fault in FAULTS:
            shown = [
                each
                for pattern in fault.shows_as
                for each in sorted(explained[fault], key=lambda each: len(each[1]["steps"]))
                if fnmatchcase(each[0], pattern)
            ]
            if not shown:
                self.problems.append(f"not found: {fault.name}")
                continue
            name, self.histories[fault.name] = shown[0]
            law, _, cause = name.partition(": ")
            steps = len(self.histories[fault.name]["steps"])
            link = f"[{steps}-step history](../../examples/findings/histories/{fault.name}.json)"
            evidence = f"{link}, [script](../../examples/findings/{fault.script})"
            yield _title(fault.engine), fault.fault, f"`{law}`, {cause}", evidence

    def _bug(self, bug: Bug) -> tuple[str, ...]:
        buggy = self.hunts[bug.url, str(bug.buggy)]
        if "history" in buggy:
            found = f"{bug.buggy}: found", f"{buggy['seconds']:.1f}"
        else:
            found = f"{bug.buggy}: **missed**", ""
            self.problems.append(f"missed on {bug.buggy}: {bug.url}")
        fixed = "none"
        if bug.fixed:
            after = self.hunts[bug.url, bug.fixed]
            fixed = f"{bug.fixed}: absent in {after['steps']:,} steps"
            if "history" in after:
                fixed = f"{bug.fixed}: **still found**"
                self.problems.append(f"still found on {bug.fixed}: {bug.url}")
        return _link(bug), bug.fault, *found, f"{buggy['steps']:,}", fixed

    def _laws(self) -> Iterator[tuple[str, ...]]:
        for law in (law for contract in contracts().values() for law in contract.laws):
            cells = []
            for report in self.reports.values():
                seen = {each["verdict"] for each in report["results"] if each["law"] == law.name}
                verdict = next((each for each in VERDICTS if each in seen), "unsupported")
                failed = "advice" if law.level == "advisory" else "**fail**"
                cells.append({"fail": failed, "unsupported": ""}.get(verdict, verdict))
            if any(cells):
                yield f"`{law.name}`", law.level, *cells


def unexplained(report: Json) -> list[str]:
    return [
        f"unexplained in {engine}, {subject}: {name}"
        for engine, subject, name, _ in _findings(report)
        if not any(fault.explains(engine, subject, name) for fault in FAULTS)
    ]


def _findings(report: Json) -> Iterator[tuple[str, str, str, Json]]:
    for result in report["results"]:
        for finding in result["findings"]:
            name = f"{result['law']}: {finding['cause']}"
            yield result["engine"], result["subject"], name, finding["history"]


def _title(engine: str) -> str:
    return f"{engine} {CURRENT[engine]}"


def _link(bug: Bug) -> str:
    return f"[{bug.engine} {bug.url.rpartition('/')[2]}]({bug.url})"


def _table(header: tuple[str, ...], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
