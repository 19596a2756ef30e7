"""The faults behind a run's findings, worst first.

One fault often breaks several laws, and shows on several subjects. Findings are taken for one fault
only on evidence, and each is still named, with its own history saved.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cachelaw.formats.notation import Line, finding_lines, headline
from cachelaw.reports.hints import Hint, hints_for
from cachelaw.run.results import SubjectRun, severity
from cachelaw_oracle import Finding, check_history
from cachelaw_oracle.core.history import Identity
from cachelaw_spec.universal import Raised


class Sighting(NamedTuple):
    run: SubjectRun
    finding: Finding

    @property
    def is_new(self) -> bool:
        return self.run.is_new(self.finding.identity)

    @property
    def replay(self) -> str | None:
        return self.run.replays.get(self.finding.identity)

    @property
    def hints(self) -> list[Hint]:
        return hints_for(self.run.loaded.subject, self.finding)


Fault = list[Sighting]
"""The first is told in full, and the others beneath it."""


def group_faults(runs: Iterable[SubjectRun]) -> list[Fault]:
    sightings = [Sighting(run, x) for run in runs for law in run.laws for x in run.findings(law)]
    sightings.sort(key=lambda each: (not each.is_new, severity(each.finding.violation.law)))
    groups: list[tuple[set[Hashable], Fault]] = []
    for sighting in sightings:
        marks = {(sighting.is_new, mark) for mark in _marks(sighting)}
        alike = [group for group in groups if not group[0].isdisjoint(marks)]
        if not alike:
            groups.append((set(marks), [sighting]))
        else:
            alike[0][0].update(marks)
            alike[0][1].append(sighting)
    return [fault for _, fault in groups]


def _marks(sighting: Sighting) -> Iterator[Hashable]:
    """Two findings that have a mark in common are one fault."""
    run, finding = sighting
    loaded, last = run.loaded, finding.history.steps[-1].observation
    # On several subjects of an engine: the same law and cause, from the same kinds of operation.
    yield (
        loaded.title,
        finding.identity,
        frozenset(map(type, finding.history.operations)),
        last.where if isinstance(last, Raised) else None,
        loaded.profile if finding.violation.law.level == "policy" else None,
    )
    # On one subject: the shortest history of each ends in a step that breaks both.
    if len(run.tally.findings) > 1:
        for other in _broken_by_last_step(sighting) - {finding.identity}:
            yield id(run), frozenset((finding.identity, other))


def _broken_by_last_step(sighting: Sighting) -> set[Identity]:
    subject, history = sighting.run.loaded.subject, sighting.finding.history
    if not history.concurrent:
        with suppress(ValueError):
            found = check_history(subject.contract, subject.traits, history, subject.profile)
            return {each.identity for each in found if each.history.steps == history.steps}
    return set()


def fault_lines(fault: Sequence[Sighting]) -> Iterator[Line]:
    first, *others = fault
    yield from finding_lines(first.finding, first.replay)
    yield from (Line(f"  trait: {hint}", "yellow") for hint in first.hints)
    for other in others:
        where = "" if other.run is first.run else f" on {other.run.loaded}"
        yield Line(f"  the same fault{where}:")
        yield from (Line(f"    {x.text}", x.style) for x in brief_lines(other, first, "as above"))


def brief_lines(sighting: Sighting, first: Sighting, reference: str) -> Iterator[Line]:
    """A finding without its history, which is like that of the first of its fault."""
    violation, told = sighting.finding.violation, first.finding.violation
    yield Line(f"{headline(violation).text}, {reference}", headline(violation).style)
    if violation != told:
        yield Line(f"  harm: {violation.law.harm}")
        yield Line(f"  expected: {violation.expected}")
        yield Line(f"  observed: {violation.observed}")
        yield from (Line(f"  trait: {hint}", "yellow") for hint in sighting.hints)
    if not sighting.finding.repeats:
        yield Line("  A fresh engine did not repeat this.")
    if sighting.replay:
        yield Line(f"  replay: {sighting.replay}")
