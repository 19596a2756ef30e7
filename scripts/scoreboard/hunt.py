"""Runs in an engine's environment: the standard search, timed until it meets each wanted bug.

`hunt.py ENGINE OUTPUT` reads the bugs from standard input. Their law and cause only tell when to
stop. The generator is not told.
"""

import json
import sys
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import psutil

from cachelaw.formats.histories import encode_history
from cachelaw.run.runner import peers
from cachelaw.wire.client import LoadedSubject, connect
from cachelaw_oracle import Finding, Tally, search
from cachelaw_oracle.search.shrink import shrink, simpler_fault

Json = dict[str, Any]


def cpu_seconds() -> float:
    """Of the suite and the engine together, workers that have ended included."""
    suite = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (suite, *suite.children(recursive=True)))


def is_the_bug(finding: Finding, bug: Json) -> bool:
    law, cause = finding.identity
    return law == bug["law"] and fnmatchcase(cause, bug["cause"])


def hunt(loaded: LoadedSubject, subjects: int, bugs: list[Json]) -> Json:
    found: Json = {}
    started = cpu_seconds()

    def watch(tally: Tally) -> bool:
        for bug in (bug for bug in bugs if bug["url"] not in found):
            for finding in [each for each in tally.findings.values() if is_the_bug(each, bug)]:
                effort = {"steps": tally.steps, "seconds": cpu_seconds() - started}
                small = shrink(loaded.subject, finding)
                if simpler_fault(loaded.subject, small):  # Two other faults met in one step.
                    del tally.findings[finding.identity]
                else:
                    history = encode_history(small.history, loaded.name)
                    found[bug["url"]] = effort | {"history": history}
        return len(found) == len(bugs)

    tally = search(loaded.subject, watch=watch, shrinks=False, subjects=subjects)
    return {bug["url"]: {"steps": tally.steps} for bug in bugs} | found


def main(engine: str, output: str) -> None:
    wanted = defaultdict(list)
    for bug in json.load(sys.stdin):
        wanted[bug["law"].partition(".")[0], bug["subject"]].append(bug)
    results: Json = {}
    with connect(engine, sorted({contract for contract, _ in wanted})) as subjects:
        by_name = {(each.subject.contract.name, each.name): each for each in subjects}
        for name, bugs in wanted.items():
            results |= hunt(by_name[name], peers(by_name[name], subjects), bugs)
    Path(output).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
