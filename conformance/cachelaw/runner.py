"""Checking one subject: first its known deviations, then the search."""

from collections.abc import Callable, Iterable

from cachelaw.errors import EngineError, InputError
from cachelaw.known import Deviation
from cachelaw.report import SubjectRun
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Tally, search
from cachelaw_oracle.checker import begin, replay_steps
from cachelaw_oracle.generator import Effort


def check_subject(
    loaded: LoadedSubject,
    seed: int,
    effort: Effort,
    deviations: Iterable[Deviation],
    show_progress: Callable[[Tally], None],
    subjects: int = 1,
) -> SubjectRun:
    run = SubjectRun(loaded)

    def watch(tally: Tally) -> None:
        run.tally = tally  # What was found stays found if the adapter fails later.
        show_progress(tally)

    try:
        # Only its own history can retire an entry: a search may simply miss it.
        for deviation in (each for each in deviations if each.covers(loaded)):
            _try_known(run, deviation)
        given = list(run.tally.findings.values())
        run.tally = search(
            loaded.subject, seed, effort, watch=watch, given=given, subjects=subjects
        )
    except EngineError as error:
        run.error = str(error)
    return run


def _try_known(run: SubjectRun, deviation: Deviation) -> None:
    subject = run.loaded.subject
    subject.driver.restart()
    checker = begin(subject, deviation.history.config)
    try:
        *_, last = replay_steps(subject, checker, deviation.history)
    except ValueError as error:
        raise InputError(f"{deviation.entry.history}, {error}") from None
    if finding := checker.findings.get(deviation.identity):
        run.known[deviation.identity] = deviation.entry
        run.tally.findings[deviation.identity] = finding
    elif checker.ended and last.left_out:  # Another fault cut it short, and is the news.
        run.tally.findings |= checker.findings
    else:
        run.fixed.append(deviation.entry)
