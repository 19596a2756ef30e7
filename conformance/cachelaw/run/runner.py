"""Checking one subject: first its known deviations, then the search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cachelaw.errors import EngineError, InputError, ThreadsLostError
from cachelaw.formats.known import Deviation
from cachelaw.run.results import SubjectRun
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Step, Tally, search
from cachelaw_oracle.concurrency.linearizer import linearize
from cachelaw_oracle.concurrency.racing import race
from cachelaw_oracle.core.checker import begin, replay_steps
from cachelaw_oracle.search.generator import Effort
from cachelaw_spec.universal import Raised, universal_laws

_ADAPTERS_ERROR = "an error of the adapter"


def peers(loaded: LoadedSubject, subjects: Sequence[LoadedSubject]) -> int:
    """How many subjects the engine has for this one's contract. They may share their effort."""
    return sum(each.subject.contract is loaded.subject.contract for each in subjects)


@dataclass(frozen=True)
class Settings:
    """What is asked of every subject in a run."""

    seed: int
    effort: Effort
    deviations: Sequence[Deviation] = ()
    laws: frozenset[str] = frozenset()
    """The names of the only laws that count, or none for all."""


def check_subject(
    loaded: LoadedSubject,
    settings: Settings,
    subjects: int = 1,
    show_progress: Callable[[Tally], None] = lambda _tally: None,
) -> SubjectRun:
    """It starts on a fresh engine, so that its result owes nothing to the subjects before it."""
    run = SubjectRun(loaded, only=settings.laws)
    try:
        _search(run, settings, subjects, show_progress)
    except ThreadsLostError:
        return check_subject(loaded, settings, subjects, show_progress)
    except EngineError as error:
        run.error = run.error or str(error)
    _set_errors_apart(run)
    found = run.tally.findings
    run.also_broken = sorted({law for law, _ in found if not run.counts(law)})
    run.tally.findings = {key: each for key, each in found.items() if run.counts(key[0])}
    return run


def _search(
    run: SubjectRun, settings: Settings, subjects: int, show_progress: Callable[[Tally], None]
) -> None:
    loaded, seed, effort = run.loaded, settings.seed, settings.effort

    def watch(tally: Tally) -> bool:
        run.tally = tally  # What was found stays found if the engine is lost later.
        show_progress(tally)
        return run.error is not None

    loaded.subject.driver.restart()
    # Only its own history can retire an entry: a search may simply miss it.
    for deviation in settings.deviations:
        if deviation.covers(loaded.origin) and run.counts(deviation.entry.law):
            (_judge_known if deviation.history.concurrent else _try_known)(run, deviation)
    subject, given = replace(loaded.subject, driver=_Forgiving(run)), [*run.tally.findings.values()]
    run.tally = search(
        subject, seed, effort, watch=watch, given=given, subjects=subjects, laws=settings.laws
    )
    universal = universal_laws(subject.contract.name)
    rules = subject.contract.concurrency
    raced = rules and any(law in (rules.law, *universal) for law in run.laws)
    if raced and not run.error:
        race(loaded.subject, seed, effort, run.tally, watch=watch, subjects=subjects)


class _Forgiving:
    """Passes an adapter's error off as an exception, so that the search shrinks it too."""

    def __init__(self, run: SubjectRun) -> None:
        self._run, self._driver = run, run.loaded.subject.driver
        self.restart = self._driver.restart
        self._has_opened = False
        self._unopened: Raised | None = None

    def open(self, config: Any) -> None:
        try:
            self._driver.open(config)
            self._has_opened, self._unopened = True, None
        except EngineError as error:
            if not self._has_opened:
                raise
            self._unopened = self._forgive(error)

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        try:
            return self._unopened or self._driver.step(operation, hurried=hurried)
        except EngineError as error:
            return self._forgive(error)

    def _forgive(self, error: EngineError) -> Raised:
        if isinstance(error, ThreadsLostError):
            raise error
        self._run.error = self._run.error or str(error)
        self.restart()  # After a stray line, the replies would be out of step.
        return Raised(_ADAPTERS_ERROR, str(error))


def _set_errors_apart(run: SubjectRun) -> None:
    for finding in sorted(run.tally.findings.values(), key=lambda f: -len(f.history.steps)):
        *before, last = finding.history.steps
        if isinstance(last.observation, Raised) and last.observation.exception == _ADAPTERS_ERROR:
            del run.tally.findings[finding.identity]
            run.error = last.observation.message
            run.error_history = replace(finding.history, steps=(*before, Step(last.operation)))


def _judge_known(run: SubjectRun, deviation: Deviation) -> None:
    """A race cannot be run again, so its entry stands for as long as its record is wrong."""
    subject = run.loaded.subject
    try:
        ruling = linearize(subject.contract, subject.traits, deviation.history, subject.profile)
    except ValueError as error:
        raise InputError(f"{deviation.entry.history}, {error}") from None
    found = [each for each in ruling.findings if each.identity == deviation.identity]
    if found or ruling.unknown:
        run.known[deviation.identity] = deviation.entry
        run.tally.findings |= {each.identity: each for each in found}
    else:
        run.fixed.append(deviation.entry)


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
