"""The results of a check, their JSON form and the exit status that follows from them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from cachelaw.formats import codec
from cachelaw.formats.files import FORMAT
from cachelaw.formats.histories import encode_history
from cachelaw.formats.known import Entry
from cachelaw.run.cover import FileCoverage
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Finding, History, Tally
from cachelaw_oracle.core.history import Identity
from cachelaw_oracle.search.generator import Effort
from cachelaw_spec import Law

Verdict = Literal["pass", "fail", "known", "unexercised", "unsupported", "error"]


@dataclass
class SubjectRun:
    loaded: LoadedSubject
    tally: Tally = field(default_factory=Tally)
    known: dict[Identity, Entry] = field(default_factory=dict)
    """The known deviations that still occur."""
    fixed: list[Entry] = field(default_factory=list)
    """Those whose history no longer shows them."""
    error: str | None = None
    error_history: History | None = None
    """The shrunk operations that led to the error."""
    replays: dict[Identity, str] = field(default_factory=dict)
    """For each finding that has been saved, the command that replays it."""
    error_replay: str | None = None
    only: frozenset[str] = frozenset()
    """The names of the only laws that count, or none for all."""
    also_broken: list[str] = field(default_factory=list)
    """The laws that do not count, and were seen to break."""

    def counts(self, law: str) -> bool:
        return not self.only or law in self.only

    @property
    def laws(self) -> tuple[Law, ...]:
        return tuple(law for law in self.loaded.subject.contract.laws if self.counts(law.name))

    @property
    def duties(self) -> list[str]:
        """What the engine's caller must do, because a trait waives part of a safety law."""
        traits = self.loaded.subject.traits
        unusual = [each for each in fields(traits) if getattr(traits, each.name) != each.default]
        return [each.metadata["duty"] for each in unusual if each.metadata.get("duty")]

    def findings(self, law: Law) -> list[Finding]:
        found = (each for each in self.tally.findings.values() if each.violation.law == law)
        return sorted(found, key=lambda finding: (len(finding.history.steps), finding.identity))

    def new_findings(self, law: Law) -> list[Finding]:
        return [finding for finding in self.findings(law) if finding.identity not in self.known]

    def verdict(self, law: Law) -> Verdict:
        if self.new_findings(law) or any(entry.law == law.name for entry in self.fixed):
            return "fail"
        if self.error:
            return "error"
        if self.findings(law):
            return "known"
        if not self.loaded.subject.supports(law):
            return "unsupported"
        return "pass" if self.tally.exercised[law.name] else "unexercised"

    def absorb(self, other: "SubjectRun") -> None:
        """Add the run of another seed. Of a finding that both have, the shorter history stays."""
        tally = self.tally
        tally.histories += other.tally.histories
        tally.steps += other.tally.steps
        tally.unrepeated += other.tally.unrepeated
        tally.races += other.tally.races
        tally.exercised.update(other.tally.exercised)
        for identity, finding in other.tally.findings.items():
            both = (tally.findings.get(identity, finding), finding)
            tally.findings[identity] = min(
                both, key=lambda f: (not f.repeats, len(f.history.steps))
            )
        self.known |= other.known
        self.fixed += [entry for entry in other.fixed if entry not in self.fixed]
        if not self.error:
            self.error, self.error_history = other.error, other.error_history


def count_verdicts(runs: Iterable[SubjectRun]) -> str:
    counts = Counter(run.verdict(law) for run in runs for law in run.laws)
    return ", ".join(f"{counts[each]} {each}" for each in get_args(Verdict) if counts[each])


@dataclass
class Report:
    seed: int
    effort: Effort
    runs: list[SubjectRun] = field(default_factory=list)
    unloaded: dict[str, str] = field(default_factory=dict)
    """The engines that could not be loaded, with the reason."""
    seeds: int = 1
    """How many seeds were run, counting up from `seed`."""
    coverage: list[FileCoverage] | None = None

    def laws_with(self, verdict: Verdict) -> list[Law]:
        return [law for run in self.runs for law in run.laws if run.verdict(law) == verdict]

    @property
    def untested_safety_laws(self) -> list[Law]:
        """A quick run is too short to be held to this."""
        untested = [law for law in self.laws_with("unexercised") if law.level == "safety"]
        return [] if self.effort == "quick" else untested

    @property
    def exit_status(self) -> int:
        if any(law.level != "advisory" for law in self.laws_with("fail")):
            return 1
        undriven = self.unloaded or any(run.error for run in self.runs)
        return 3 if undriven or self.untested_safety_laws else 0

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "seed": self.seed,
            "seeds": self.seeds,
            "effort": self.effort,
            "results": [_result(run, law) for run in self.runs for law in run.laws],
            "subjects": [_subject(run) for run in self.runs],
            "unloaded": [{"engine": name, "error": why} for name, why in self.unloaded.items()],
            **({} if self.coverage is None else _coverage(self.coverage)),
        }


def _coverage(files: list[FileCoverage]) -> dict[str, Any]:
    return {
        "coverage": [
            {"file": each.file, "statements": each.statements, "covered": each.covered}
            for each in files
        ],
        "never_entered": [
            {"file": each.file, "function": function, "line": line}
            for each in files
            for line, function in each.never_entered.items()
        ],
    }


def _subject(run: SubjectRun) -> dict[str, Any]:
    return run.loaded.origin._asdict() | {
        "traits": codec.encode(run.loaded.subject.traits),
        "duties": run.duties,
        "profile": run.loaded.profile,
        "histories": run.tally.histories,
        "steps": run.tally.steps,
        "unrepeated": run.tally.unrepeated,
        "races": codec.encode(run.tally.races),
        "error": run.error,
        "error_history": run.error_history and encode_history(run.error_history, run.loaded.name),
    }


def _result(run: SubjectRun, law: Law) -> dict[str, Any]:
    return run.loaded.origin._asdict() | {
        "law": law.name,
        "level": law.level,
        "verdict": run.verdict(law),
        "exercised": run.tally.exercised[law.name],
        "findings": [_finding(run, finding) for finding in run.findings(law)],
        "fixed": [entry.cause for entry in run.fixed if entry.law == law.name],
    }


def _finding(run: SubjectRun, finding: Finding) -> dict[str, Any]:
    return {
        "cause": finding.violation.cause,
        "expected": finding.violation.expected,
        "observed": finding.violation.observed,
        "known": finding.identity in run.known,
        "repeats": finding.repeats,
        "history": encode_history(finding.history, run.loaded.name),
    }
