"""A law's verdict as the outcome of a test, in the same words for JUnit and for pytest."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from cachelaw.formats.notation import Line, as_text, finding_lines, history_lines, printable
from cachelaw.run.results import SubjectRun
from cachelaw_oracle.search.generator import Effort
from cachelaw_spec import Law


class Outcome(NamedTuple):
    kind: Literal["passed", "failed", "expected", "skipped", "error"]
    """`expected` is a failure that does not fail the run."""
    summary: str
    details: str = ""


def outcome_of(run: SubjectRun, law: Law, effort: Effort) -> Outcome:
    """It is `failed` or `error` exactly when the law would make `cachelaw check` fail."""
    verdict, findings = run.verdict(law), run.new_findings(law)
    if verdict == "fail":
        known = list(known_lines(run, law))
        stories = [as_text(finding_lines(f, run.replays.get(f.identity))) for f in findings]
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
    return Outcome("passed", f"exercised {run.tally.exercised[law.name]:,} times")


def known_lines(run: SubjectRun, law: Law) -> Iterator[Line]:
    for entry in (entry for entry in run.known.values() if entry.law == law.name):
        text = f"KNOWN {entry.law}: {entry.cause}. {entry.reason} {entry.link}"
        yield Line(text.rstrip(), "yellow")
    for entry in (entry for entry in run.fixed if entry.law == law.name):
        yield Line(f"FIXED {entry.law}: {entry.cause}", "bold red")
        yield Line(
            f"  {entry.history} no longer shows it. Remove the entry, or narrow its versions."
        )


def error_lines(run: SubjectRun) -> Iterator[Line]:
    yield Line(f"error: cannot drive {run.loaded}: {run.error}", "red")
    if run.error_history:
        yield from history_lines(run.error_history)
    if run.error_replay:
        yield Line(f"  replay: {run.error_replay}")
