"""Trying again what was found before: known deviations, and the findings of a baseline.

Only its own history can show that a finding is gone, since a search may simply miss it.
"""

from cachelaw.errors import EngineError, InputError, ThreadsLostError
from cachelaw.formats.baseline import OldFinding
from cachelaw.formats.known import Deviation
from cachelaw.run.results import SubjectRun
from cachelaw_oracle import History, Subject
from cachelaw_oracle.concurrency.linearizer import linearize
from cachelaw_oracle.core.checker import Checker, begin, replay_steps


def try_known(run: SubjectRun, deviation: Deviation) -> None:
    subject, history, identity = run.loaded.subject, deviation.history, deviation.identity
    try:
        if history.concurrent:  # It cannot be run again, so it stands while its record is wrong.
            ruling = linearize(subject.contract, subject.traits, history, subject.profile)
            found = {each.identity: each for each in ruling.findings}
            stands, cut_short = identity in found or ruling.unknown, False
        else:
            checker, cut_short = _replay(subject, history)
            found, stands = checker.findings, identity in checker.findings
    except ValueError as error:
        raise InputError(f"{deviation.entry.history}, {error}") from None
    if stands:
        run.known[identity] = deviation.entry
        run.tally.findings |= {key: each for key, each in found.items() if key == identity}
    elif cut_short:  # Another fault ended it, and is the news.
        run.tally.findings |= found
    else:
        run.fixed.append(deviation.entry)


def try_old(run: SubjectRun, old: OldFinding) -> None:
    """Note what it will be called unless it is found again, by its history or by the search."""
    run.baseline[old.identity] = "undecided"
    if old.history.concurrent:
        return
    try:
        checker, cut_short = _replay(run.loaded.subject, old.history)
    except ThreadsLostError:
        raise
    except (ValueError, EngineError):  # This version lacks a feature or a setting that it uses.
        return
    if old.repeats and not cut_short:
        run.baseline[old.identity] = "gone"
    for identity, finding in checker.findings.items():
        steps = finding.history.steps
        if identity == old.identity:
            run.tally.findings.setdefault(identity, finding)
        elif steps == old.history.steps[: len(steps)]:
            # The old answers break this too, though its law may be newer than they are.
            run.baseline.setdefault(identity, "unreported")


def _replay(subject: Subject, history: History) -> tuple[Checker, bool]:
    """Its checker on a fresh engine, and whether a failure kept it from its last step."""
    subject.driver.restart()
    checker = begin(subject, history.config)
    *_, last = replay_steps(subject, checker, history)
    return checker, checker.ended and bool(last.left_out)
