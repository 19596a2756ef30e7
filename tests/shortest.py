"""For each law, the shortest history found in which one of the wrong caches breaks it.

The contracts' pages draw these. Searching is slow, so they are kept in data/shortest, a line for
each law. Run as a program, this searches only where a law has no history that still breaks it.
To search again for a law, delete its line.
"""

import functools
import importlib
import inspect
import json
import re
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from unittest.mock import patch

from cachelaw import Adapter
from cachelaw.formats import codec
from cachelaw.formats.histories import decode_history, encode_history
from cachelaw.wire.client import connect
from cachelaw_oracle import History, Step, search
from cachelaw_oracle.concurrency.linearizer import linearize
from cachelaw_oracle.core.checker import rerun
from cachelaw_oracle.core.history import Span
from cachelaw_oracle.search.shrink import shrink
from cachelaw_spec import contracts, shared
from cachelaw_spec.universal import Hung
from support import ROOT, DirectDriver, subject_of

CACHES, STORE = ROOT / "tests" / "caches", ROOT / "tests" / "data" / "shortest"
RACED, RACY = "shared.is-linearizable", "CommitsInTwoTransactions"


@functools.cache
def wrong_caches(file):
    """By name: the class, adapter and law of each entry in a module's `WRONG` or `SPOILT`."""
    module, found = importlib.import_module(f"caches.{file}"), {}
    for cache, (law, _) in (vars(module).get("WRONG") or module.SPOILT).items():
        adapter = cache if isinstance(cache, Adapter) else module.adapter_for(cache)
        kind = cache.open if isinstance(cache, Adapter) else cache
        found[kind.__name__, law] = kind, adapter
    return found


def files_of_wrong_caches():
    paths = sorted(CACHES.glob("*.py"))
    return [path.stem for path in paths if re.search("^(WRONG|SPOILT) =", path.read_text(), re.M)]


class _Asleep(BaseException):
    pass


class Impatient(DirectDriver):
    """These caches have one thread, so one that sleeps waits for nobody: it hangs."""

    def step(self, operation, *, hurried=False):
        with patch("time.sleep", _hang):
            try:
                return super().step(operation)
            except _Asleep:
                return Hung()


def _hang(_seconds):
    raise _Asleep


def subject_for(adapter, law):
    subject = subject_of(adapter)
    return replace(subject, driver=Impatient(adapter)) if law.endswith(".calls-end") else subject


def finding_of(law, findings):
    return next((each for each in findings if each.violation.law.name == law), None)


def record_of(law, file, kind, subject, profile, history):
    return {
        "law": law,
        "file": file,
        "cache": kind.__name__,
        "fault": " ".join(inspect.cleandoc(kind.__doc__ or "").split("\n\n")[0].split()),
        "traits": json.loads(json.dumps(codec.encode(subject.traits))),  # Tuples become lists.
        "profile": profile,
        "history": encode_history(history, "default"),
    }


def run_again(record):
    """The record as its cache answers today, or None if that no longer breaks its law."""
    law, file = record["law"], record["file"]
    if law == RACED:
        return race_a_commit()
    caches = wrong_caches(file) if file in files_of_wrong_caches() else {}
    if (record["cache"], law) not in caches:
        return None
    kind, adapter = caches[record["cache"], law]
    subject = subject_for(adapter, law)
    try:
        history = decode_history(record["history"])
    except ValueError:
        return None
    finding = finding_of(law, rerun(subject, history).values())
    return finding and record_of(law, file, kind, subject, adapter.profile, finding.history)


def search_for(law):
    """The shortest record that the law's wrong caches give, or None."""
    if law == RACED:
        return race_a_commit()

    def wanted(tally):
        return finding_of(law, tally.findings.values())

    records = []
    for file in files_of_wrong_caches():
        for (_, its_law), (kind, adapter) in wrong_caches(file).items():
            if its_law == law:
                subject = subject_for(adapter, law)
                if finding := wanted(search(subject, watch=wanted, shrinks=False)):
                    history = shrink(subject, finding).history
                    records.append(record_of(law, file, kind, subject, adapter.profile, history))
    return min(records, key=lambda record: len(record["history"]["steps"]), default=None)


def race_a_commit():
    """One process commits two items and is paused partway, while another looks.

    A race found by chance does not repeat, so this one is written down. Only the moment of the
    pause is searched for.
    """
    config = shared.Config(2, min_age=1)
    alone = (shared.Begin("p"), shared.Offer("p", "a", 1), shared.Offer("p", "b", 2))
    commit, look = shared.Commit("p"), shared.Begin("q")
    with patch.object(sys, "path", [*sys.path, str(CACHES)]):
        kind = getattr(importlib.import_module("racy_shared"), RACY)
    with connect(f"{CACHES / 'racy_shared.py'}:ADAPTERS", timeout_seconds=60) as subjects:
        [subject] = [each.subject for each in subjects if each.name == RACY]
        with closing(subject.spawn()) as p, closing(subject.spawn()) as q:
            for percent in range(5, 100, 5):
                with tempfile.TemporaryDirectory() as directory:
                    p.join(config, directory)
                    q.join(config, directory)
                    steps = [
                        Step(operation, p.step(operation), Span("p", 2 * at, 2 * at + 1))
                        for at, operation in enumerate(alone)
                    ]
                    committed = p.pause(commit, percent / 100)
                    seen = q.step(look)
                    steps.append(Step(commit, committed or p.resume(), Span("p", 6, 9)))
                    steps.append(Step(look, seen, Span("q", 7, 8)))
                history = History("shared", config, tuple(steps))
                if finding_of(RACED, linearize(shared.CONTRACT, subject.traits, history).findings):
                    return record_of(RACED, "racy_shared", kind, subject, None, history)
    return None


def stored(contract):
    path = STORE / f"{contract}.jsonl"
    records = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {record["law"]: record for record in records}


def is_same(record, other):
    """Measurements aside, which differ from one Python to the next."""
    first, second = (
        each | {"history": decode_history(each["history"])} for each in (record, other)
    )
    return first == second


def update(contract):
    """Bring a contract's file up to date. Returns the laws that no wrong cache breaks."""
    old, lines, unbroken = stored(contract), [], []
    for law in sorted(law.name for law in contracts()[contract].laws):
        record = law in old and run_again(old[law])
        if not record:
            print(f"Searching for a history that breaks {law}", file=sys.stderr)
            record = search_for(law)
        elif is_same(record, old[law]):
            record = old[law]
        if record:
            lines.append(json.dumps(record, separators=(",", ":")) + "\n")
        else:
            unbroken.append(law)
    (STORE / f"{contract}.jsonl").write_text("".join(lines))
    return unbroken


if __name__ == "__main__":
    if missing := [law for name in sys.argv[1:] or contracts() for law in update(name)]:
        sys.exit(f"No cache in a WRONG table of tests/caches breaks {', '.join(missing)}")
