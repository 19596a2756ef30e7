"""Runs in an engine's environment: the standard search, timed until it meets each wanted bug.

`hunt.py ENGINE RELEASE` reads the bugs from standard input. Their law and cause only tell when to
stop. A fixed release first gets the histories that the buggy one gave.
"""

import sys
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

sys.path.append(str(Path(__file__).parent.parent))

from cachelaw.formats.histories import decode_history, encode_history
from cachelaw.run.runner import peers
from cachelaw.wire.client import LoadedSubject, connect
from cachelaw_oracle import Finding, Tally, search
from cachelaw_oracle.core.checker import rerun
from cachelaw_oracle.search.shrink import shrink, simpler_fault
from scoreboard.catalogue import Bug
from scoreboard.record import Hunt, read_hunt, write_hunt


def cpu_seconds() -> float:
    """Of the suite and the engine together, workers that have ended included."""
    suite = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (suite, *suite.children(recursive=True)))


def is_the_bug(finding: Finding, bug: Bug) -> bool:
    law, cause = finding.identity
    return law == bug.law and fnmatchcase(cause, bug.cause)


def has_its_marks(finding: Finding, bug: Bug) -> bool:
    text = msgspec.json.encode(encode_history(finding.history, bug.subject)).decode()
    return all(mark in text for mark in bug.history_has)


def look_for(loaded: LoadedSubject, subjects: int, bugs: list[Bug], seed: int) -> dict[Bug, Hunt]:
    found: dict[Bug, list[Hunt]] = {bug: [] for bug in bugs}
    started = cpu_seconds()

    def watch(tally: Tally) -> bool:
        nonlocal started
        for bug in (bug for bug in bugs if len(found[bug]) < bug.tries):
            for finding in [each for each in tally.findings.values() if is_the_bug(each, bug)]:
                seconds = cpu_seconds() - started
                small = shrink(loaded.subject, finding) if has_its_marks(finding, bug) else finding
                # Another fault has the same cause, or two others met in one step.
                if has_its_marks(small, bug) and not simpler_fault(loaded.subject, small):
                    history = encode_history(small.history, loaded.name)
                    found[bug].append(Hunt(tally.steps, round(seconds, 1), history))
                if len(found[bug]) < bug.tries:
                    del tally.findings[finding.identity]
                started = cpu_seconds() - seconds  # Shrinking is no part of the next bug's time.
        return all(len(found[bug]) >= bug.tries for bug in bugs)

    tally = search(loaded.subject, seed, watch=watch, shrinks=False, subjects=subjects)
    return {
        bug: replace(hunts[0], spares=hunts[1:]) if hunts else Hunt(tally.steps)
        for bug, hunts in found.items()
    }


def try_once_fixed(loaded: LoadedSubject, bug: Bug, searched: Hunt | None) -> Hunt:
    hunt = read_hunt(bug)
    assert hunt, f"the buggy release of {bug.url} has not been run"

    def shows(each: Hunt) -> bool:
        found = rerun(loaded.subject, decode_history(each.history)) if each.history else {}
        return any(is_the_bug(finding, bug) for finding in found.values())

    def first_to_pass(seed: Hunt) -> Hunt:
        passing = (each for each in (seed, *seed.spares) if not shows(each))
        return replace(next(passing, None) or replace(seed, survives=True), spares=[])

    hunt = replace(first_to_pass(hunt), later_seeds=[*map(first_to_pass, hunt.later_seeds)])
    hunt.survives |= bool(searched and searched.history)
    hunt.steps_once_fixed = searched.steps if searched else 0
    return hunt


def main(engine: str, release: str) -> None:
    wanted = defaultdict(list)
    for bug in msgspec.json.decode(sys.stdin.read(), type=list[Bug]):
        wanted[bug.law.partition(".")[0], bug.subject].append(bug)
    contracts = sorted({contract for contract, _ in wanted})
    with connect(engine, contracts, timeout_seconds=3) as subjects:
        by_name = {(each.subject.contract.name, each.name): each for each in subjects}
        for name, bugs in wanted.items():
            loaded = by_name[name]
            sought = [bug for bug in bugs if bug.buggy == release or not bug.shares_its_cause]
            hunts = look_for(loaded, peers(loaded, subjects), sought, 0) if sought else {}
            for seed in range(1, max(bug.seeds for bug in bugs)):
                if due := [bug for bug in bugs if bug.buggy == release and seed < bug.seeds]:
                    for bug, hunt in look_for(loaded, peers(loaded, subjects), due, seed).items():
                        hunts[bug].later_seeds.append(hunt)
            for bug in bugs:
                is_buggy = bug.buggy == release
                write_hunt(
                    bug, hunts[bug] if is_buggy else try_once_fixed(loaded, bug, hunts.get(bug))
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
