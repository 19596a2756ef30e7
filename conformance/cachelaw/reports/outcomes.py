"""A law's verdict as the outcome of a test, in the same words for JUnit and for pytest."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from cachelaw.formats.notation import Line, as_text, history_lines, printable
from cachelaw.reports.faults import Fault, brief_lines, fault_lines
from cachelaw.run.results import SubjectRun
from cachelaw_oracle.search.generator import Effort
from cachelaw_spec import Law


class Outcome(NamedTuple):
    kind: Literal["passed", "failed", "expected", "skipped", "error"]
    """`expected` is a failure that does not fail the run."""
    summary: str
    details: str = ""


def outcome_of(run: SubjectRun, law: Law, effort: Effort, faults: Sequence[Fault]) -> Outcome:
    """It is `failed` or `error` exactly when the law would make `cachelaw check` fail."""
    verdict, findings = run.verdict(law), run.new_findings(law)
    if verdict == "fail":
        known = list(known_lines(run, law))
        stories = [as_text(lines) for lines in _stories(run, law, faults)]
        causes = [finding.violation.cause for finding in findings]
        causes += [f"no longer {entry.cause}" for entry in run.fixed if entry.law == law.name]
        summary = printable("; ".join(causes))
        details = "\n\n".join(filter(None, (*stories, as_text(known))))
        if law.level == "advisory":
            return Outcome("expected", f"advice: {summary}", details)
        return Outcome("failed", summary, details)
    if verdict == "known":
        return Outcome("expected", "; ".join(printable(x.text) for x in known_lines(run, law)))
    if verdict == "error":
        return Outcome("error", printable(run.error or ""), as_text(error_lines(run)))
    if verdict == "unsupported":
        lacks = f"needs the trait {law.needs}" if law.needs else "needs a profile"
        return Outcome("skipped", f"unsupported: {lacks}")
    if verdict == "unexercised":
        required = law.level == "safety" and effort != "quick"
        summary = f"unexercised: its premise never arose ({law.premise})"
        return Outcome("error" if required else "skipped", summary, summary)
    summary = f"exercised {run.tally.exercised[law.name]:,} times"
    if waivers := run.waivers(law):
        return Outcome("skipped", printable(f"{' '.join(map(str, waivers))} (otherwise {summary})"))
    return Outcome(
        "passed", "; ".join([summary, *(printable(x.text) for x in known_lines(run, law))])
    )


def _stories(run: SubjectRun, law: Law, faults: Sequence[Fault]) -> Iterator[Iterator[Line]]:
    """A fault is told in the test of its first finding, and the others point there."""
    for first, *others in (fault for fault in faults if fault[0].is_new):
        if first.run is run and first.finding.violation.law == law:
            yield fault_lines([first, *others])
            continue
        where = f"the same fault as {first.finding.identity[0]} on {first.run.loaded}"
        for other in others:
            if other.run is run and other.finding.violation.law == law:
                yield brief_lines(other, first, where)


def known_lines(run: SubjectRun, law: Law) -> Iterator[Line]:
    for entry in (entry for entry in run.known.values() if entry.law == law.name):
        text = f"KNOWN {entry.law}: {entry.cause}. {entry.reason} {entry.link}"
        yield Line(text.rstrip(), "yellow")
    for cause in run.causes(law, "still there"):
        yield Line(f"STILL THERE {law.name}: {cause} ({law.harm})", "yellow")
    for cause in run.causes(law, "gone"):
        yield Line(f"GONE {law.name}: {cause}", "green")
    for cause in run.causes(law, "undecided"):
        reason = "It was not found again, but its history cannot show that it is gone."
        yield Line(f"UNDECIDED {law.name}: {cause}. {reason}", "yellow")
    for entry in (entry for entry in run.fixed if entry.law == law.name):
        yield Line(f"FIXED {entry.law}: {entry.cause}", "bold red")
        yield Line(
            f"  {entry.history} no longer shows it. Remove the entry, or narrow its versions."
        )


def count_fates(runs: Sequence[SubjectRun]) -> str:
    """How the findings compare with the baseline's."""
    pairs = [(run, law) for run in runs for law in run.laws]
    counts = {"new": sum(len(run.new_findings(law)) for run, law in pairs)}
    for fate in ("still there", "gone", "undecided"):
        counts[fate] = sum(len(run.causes(law, fate)) for run, law in pairs)
    return ", ".join(f"{n} {fate}" for fate, n in counts.items() if n or fate != "undecided")


def error_lines(run: SubjectRun) -> Iterator[Line]:
    yield Line(f"error: cannot drive {run.loaded}: {run.error}", "red")
    if run.error_history:
        yield from history_lines(run.error_history)
    if run.error_replay:
        yield Line(f"  replay: {run.error_replay}")
