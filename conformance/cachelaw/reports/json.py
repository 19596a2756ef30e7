"""The report for programs."""

import json
from typing import Any

from cachelaw.formats import codec
from cachelaw.formats.files import FORMAT
from cachelaw.formats.histories import encode_history
from cachelaw.reports.faults import Fault, group_faults
from cachelaw.reports.hints import hints_for
from cachelaw.run.cover import FileCoverage
from cachelaw.run.results import Report, SubjectRun
from cachelaw_oracle import Finding
from cachelaw_spec import Law


def render(report: Report) -> str:
    data = {
        "format": FORMAT,
        "seed": report.seed,
        "seeds": report.seeds,
        "effort": report.effort,
        "interrupted": report.interrupted,
        "faults": [_fault(fault) for fault in group_faults(report.runs)],
        "results": [_result(report, run, law) for run, law in report.worst_first()],
        "subjects": [_subject(run) for run in report.runs],
        "unloaded": [{"engine": name, "error": why} for name, why in report.unloaded.items()],
        **({} if report.coverage is None else _coverage(report.coverage)),
    }
    return json.dumps(data, indent=1) + "\n"


def _fault(fault: Fault) -> dict[str, Any]:
    return {
        "harm": fault[0].finding.violation.law.harm,
        "findings": [
            run.loaded.origin._asdict() | dict(zip(("law", "cause"), finding.identity, strict=True))
            for run, finding in fault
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


def _result(report: Report, run: SubjectRun, law: Law) -> dict[str, Any]:
    result = run.loaded.origin._asdict() | {
        "law": law.name,
        "level": law.level,
        "verdict": run.verdict(law),
        "waivers": [waiver._asdict() for waiver in run.waivers(law)],
        "exercised": run.tally.exercised[law.name],
        "findings": [_finding(report, run, finding) for finding in run.findings(law)],
        "fixed": [entry.cause for entry in run.fixed if entry.law == law.name],
    }
    if report.has_baseline:
        result |= {fate: run.causes(law, fate) for fate in ("gone", "undecided")}
    return result


def _finding(report: Report, run: SubjectRun, finding: Finding) -> dict[str, Any]:
    age = "still-there" if finding.identity in run.baseline else "new"
    return {
        "cause": finding.violation.cause,
        "harm": finding.violation.law.harm,
        "expected": finding.violation.expected,
        "observed": finding.violation.observed,
        "known": not run.is_new(finding.identity),
        **({"baseline": age} if report.has_baseline else {}),
        "traits": [hint._asdict() for hint in hints_for(run.loaded.subject, finding)],
        "repeats": finding.repeats,
        "history": encode_history(finding.history, run.loaded.name),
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
