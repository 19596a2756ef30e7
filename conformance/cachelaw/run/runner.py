"""Checking one subject: first its known deviations, then the search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cachelaw.errors import EngineError, ThreadsLostError
from cachelaw.formats.baseline import OldFinding
from cachelaw.formats.known import Deviation
from cachelaw.run.earlier import try_known, try_old
from cachelaw.run.results import SubjectRun
from cachelaw.wire.client import LoadedSubject
from cachelaw_oracle import Step, Tally, search
from cachelaw_oracle.concurrency.racing import race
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
    baseline: Sequence[OldFinding] = ()
    laws: frozenset[str] = frozenset()
    """The names of the only laws that count, or none for all."""


class Interrupted(KeyboardInterrupt):
    """Carries what a subject's check had found, which may not have been shrunk."""

    run: SubjectRun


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
    except KeyboardInterrupt as interrupt:
        interrupted = Interrupted(*interrupt.args)
        interrupted.run = _tidied(run)
        raise interrupted from None
    return _tidied(run)


def _search(
    run: SubjectRun, settings: Settings, subjects: int, show_progress: Callable[[Tally], None]
) -> None:
    loaded, seed, effort = run.loaded, settings.seed, settings.effort

    def watch(tally: Tally) -> bool:
        run.tally = tally  # What was found stays found if the engine is lost later.
        show_progress(tally)
        return run.error is not None

    loaded.subject.driver.restart()
    for deviation in settings.deviations:
        if deviation.covers(loaded.origin) and run.counts(deviation.entry.law):
            try_known(run, deviation)
    for old in settings.baseline:
        if old.covers(loaded.origin) and run.counts(old.identity[0]):
            try_old(run, old)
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


def _tidied(run: SubjectRun) -> SubjectRun:
    """Set the adapter's errors apart from the findings, and those that do not count."""
    for finding in sorted(run.tally.findings.values(), key=lambda f: -len(f.history.steps)):
        *before, last = finding.history.steps
        if isinstance(last.observation, Raised) and last.observation.exception == _ADAPTERS_ERROR:
            del run.tally.findings[finding.identity]
            run.error = last.observation.message
            run.error_history = replace(finding.history, steps=(*before, Step(last.operation)))
    found = run.tally.findings
    run.also_broken = sorted({law for law, _ in found if not run.counts(law)})
    run.tally.findings = {key: each for key, each in found.items() if run.counts(key[0])}
    return run
