"""The results of a check, and the exit status that follows from them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args

from cachelaw.formats.known import Entry
from cachelaw.run.cover import FileCoverage
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Finding, History, Tally
from cachelaw_oracle.core.history import Identity
from cachelaw_oracle.search.generator import Effort
from cachelaw_spec import Law
from cachelaw_spec.contract import Harm

Verdict = Literal["pass", "fail", "known", "unexercised", "unsupported", "error"]
Fate = Literal["gone", "undecided", "unreported"]
"""Of a baseline's finding that is not found again: its history passes now, or cannot tell, or the
baseline's histories showed it and its report did not."""

STANDINGS = (
    "pass",
    "waived",
    "adapter decides",
    "fail",
    "known",
    "still there",
    "unexercised",
    "unsupported",
    "error",
)


class Waiver(NamedTuple):
    """Why a pass is not wholly the engine's own."""

    trait: str | None
    """The one that excuses what the law forbids, or None where the adapter decides."""
    reason: str

    def __str__(self) -> str:
        who = f"waived by the trait {self.trait}" if self.trait else "adapter decides"
        return f"{who}: {self.reason}"


def severity(law: Law) -> tuple[bool, int]:
    """Sorts wrong data first, and advice last."""
    return law.level == "advisory", get_args(Harm).index(law.harm)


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
    baseline: dict[Identity, Fate] = field(default_factory=dict)
    """What the baseline has for this subject. One that is among the findings is still there."""

    def counts(self, law: str) -> bool:
        return not self.only or law in self.only

    @property
    def laws(self) -> tuple[Law, ...]:
        every = sorted(self.loaded.subject.contract.laws, key=severity)
        return tuple(law for law in every if self.counts(law.name))

    @property
    def duties(self) -> list[str]:
        """What the engine's caller must do, because a trait waives part of a safety law."""
        return [declared["duty"] for declared in self._unusual_traits.values() if declared["duty"]]

    @property
    def _unusual_traits(self) -> dict[str, Mapping[str, Any]]:
        """The declaration of each that is not at its default."""
        traits = self.loaded.subject.traits
        declared = [each for each in fields(traits) if each.metadata]
        return {x.name: x.metadata for x in declared if getattr(traits, x.name) != x.default}

    def waivers(self, law: Law) -> list[Waiver]:
        waivers = [
            Waiver(name, declared["duty"] or declared["meaning"])
            for name, declared in self._unusual_traits.items()
            if law.name in declared["waives"]
        ]
        if choice := self.loaded.decides.get(law.name):
            waivers.append(Waiver(None, choice))
        return waivers

    def is_new(self, identity: Identity) -> bool:
        return identity not in self.known and identity not in self.baseline

    def causes(self, law: Law, fate: Literal[Fate, "still there"]) -> list[str]:
        """Those of the baseline's findings under a law that have met this fate."""
        return [
            identity[1]
            for identity, otherwise in self.baseline.items()
            if identity[0] == law.name
            and fate == ("still there" if identity in self.tally.findings else otherwise)
        ]

    def findings(self, law: Law) -> list[Finding]:
        found = (each for each in self.tally.findings.values() if each.violation.law == law)
        return sorted(found, key=lambda finding: (len(finding.history.steps), finding.identity))

    def new_findings(self, law: Law) -> list[Finding]:
        return [finding for finding in self.findings(law) if self.is_new(finding.identity)]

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

    def standing(self, law: Law) -> str:
        """The verdict as people read it, which is one of `STANDINGS`."""
        verdict, waivers = self.verdict(law), self.waivers(law)
        if verdict == "pass" and waivers:
            return "waived" if waivers[0].trait else "adapter decides"
        return "still there" if verdict == "known" and self.causes(law, "still there") else verdict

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
    counts = Counter(run.standing(law) for run in runs for law in run.laws)
    return ", ".join(f"{counts[each]} {each}" for each in STANDINGS if counts[each])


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
    has_baseline: bool = False
    interrupted: bool = False

    def worst_first(self) -> list[tuple[SubjectRun, Law]]:
        """Every subject's laws. Those with findings lead, new ones first, in order of harm."""

        def rank(pair: tuple[SubjectRun, Law]) -> tuple[object, ...]:
            run, law = pair
            return (not run.new_findings(law), severity(law)) if run.findings(law) else (2,)

        return sorted(((run, law) for run in self.runs for law in run.laws), key=rank)

    def laws_with(self, verdict: Verdict) -> list[Law]:
        return [law for run in self.runs for law in run.laws if run.verdict(law) == verdict]

    @property
    def untested_safety_laws(self) -> list[Law]:
        """A quick run is too short to be held to this."""
        untested = [law for law in self.laws_with("unexercised") if law.level == "safety"]
        return [] if self.effort == "quick" or self.interrupted else untested

    @property
    def exit_status(self) -> int:
        if any(law.level != "advisory" for law in self.laws_with("fail")):
            return 1
        undriven = self.interrupted or self.unloaded or any(run.error for run in self.runs)
        return 3 if undriven or self.untested_safety_laws else 0
