"""JUnit XML: a suite for each subject, and a test case for each law."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cachelaw.formats.files import FORMAT
from cachelaw.formats.notation import printable, show_fields
from cachelaw.reports.faults import group_faults
from cachelaw.reports.outcomes import Outcome, outcome_of
from cachelaw.run.results import Report, SubjectRun

_TAGS = {"failed": "failure", "error": "error", "expected": "skipped", "skipped": "skipped"}


def render(report: Report) -> str:
    root = Element("testsuites", name="cachelaw")
    faults, ordered = group_faults(report.runs), report.worst_first()
    for run in {id(run): run for run, _ in ordered}.values():
        loaded = run.loaded
        suite = SubElement(root, "testsuite", name=printable(str(loaded)))
        _add_properties(suite, report, run)
        group = f"{loaded.engine}.{loaded.subject.contract.name}.{loaded.name}"
        for law in (law for each, law in ordered if each is run):
            _add_case(suite, group, law.name, outcome_of(run, law, report.effort, faults))
    if report.interrupted:
        suite = SubElement(root, "testsuite", name="cachelaw")
        _add_case(suite, "cachelaw", "run", Outcome("error", "it was interrupted"))
    for engine, reason in report.unloaded.items():
        suite = SubElement(root, "testsuite", name=printable(engine))
        _add_case(suite, engine, "load", Outcome("error", printable(reason)))
    for element in (root, *root):
        counted = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for name, tag in (counted | ({} if element is root else {"skipped": "skipped"})).items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_properties(suite: Element, report: Report, run: SubjectRun) -> None:
    values = {
        "format": FORMAT,
        "seed": report.seed,
        "effort": report.effort,
        "histories": run.tally.histories,
        "traits": show_fields(run.loaded.subject.traits),
    }
    properties = SubElement(suite, "properties")
    for name, value in [*values.items(), *(("duty", duty) for duty in run.duties)]:
        SubElement(properties, "property", name=name, value=printable(str(value)))


def _add_case(suite: Element, group: str, name: str, outcome: Outcome) -> None:
    case = SubElement(suite, "testcase", classname=printable(group), name=name)
    if outcome.kind == "passed":
        SubElement(case, "system-out").text = outcome.summary
    else:
        SubElement(case, _TAGS[outcome.kind], message=outcome.summary).text = outcome.details
