"""The search: many generated histories on one subject, and the distinct findings among them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from operator import add
from typing import Any

import hypothesis
from hypothesis.stateful import run_state_machine_as_test

from cachelaw_oracle.core.checker import Checker, rerun
from cachelaw_oracle.core.history import Finding, Identity
from cachelaw_oracle.core.subject import Driver, Subject
from cachelaw_oracle.search.backend import seeded_backend
from cachelaw_oracle.search.generator import Effort, generator_for
from cachelaw_oracle.search.machine import CacheMachine
from cachelaw_oracle.search.shrink import shrink, simpler_fault
from cachelaw_spec.contract import operation_name
from cachelaw_spec.universal import Crashed, Hung

ROUND = 1000
"""Hypothesis remembers every choice until its run ends, so a long search takes several runs."""


@dataclass(frozen=True)
class Races:
    """What has been run on several real processes."""

    histories: int = 0
    calls: int = 0
    kills: int = 0
    unknown: int = 0
    """The histories for which the search for a legal order gave up. They exercise no law."""

    def __add__(self, other: "Races") -> "Races":
        return Races(*map(add, astuple(self), astuple(other)))


@dataclass
class Tally:
    """What a search has done and found so far."""

    histories: int = 0
    steps: int = 0
    exercised: Counter[str] = field(default_factory=Counter)
    """For each law's name, the number of steps at which its premise arose."""
    findings: dict[Identity, Finding] = field(default_factory=dict)
    unrepeated: int = 0
    """Hangs and crashes that a replay did not repeat. They are not findings."""
    races: Races = field(default_factory=Races)


class _Stop(BaseException):
    """Leaves Hypothesis at once. After an Exception it would run the history again."""


class _Escaping:
    """Takes a driver's own error past Hypothesis, which would call one that came once flaky."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self.restart = driver, driver.restart
        self.error: Exception | None = None

    def open(self, config: Any) -> None:
        self._call(self._driver.open, config)

    def step(self, operation: Any, *, hurried: bool = False) -> Any:
        return self._call(self._driver.step, operation, hurried=hurried)

    def _call(self, method: Callable[..., Any], argument: Any, **options: bool) -> Any:
        try:
            return method(argument, **options)
        except Exception as error:
            self.error = error
            raise _Stop from None


def search(
    subject: Subject,
    seed: int = 0,
    effort: Effort = "standard",
    *,
    watch: Callable[[Tally], bool | None] = lambda _tally: None,
    given: Iterable[Finding] = (),
    shrinks: bool = True,
    subjects: int = 1,
    laws: Collection[str] = (),
) -> Tally:
    """Test a subject, and shrink what is found.

    `watch` is called after each history, and ends the search by returning True. `given` findings
    are taken as already found and shrunk. `subjects` is how many the engine has for this contract.
    If `laws` are named, only their findings are shrunk and confirmed.
    """
    run = _Search(subject, generator_for(subject.contract).histories(effort, subjects), watch)
    for finding in given:
        run.accept(finding)
    run.generate(seed)
    if shrinks:
        run.settle(laws)
    return run.tally


class _Search:
    def __init__(self, subject: Subject, goal: int, watch: Callable[[Tally], bool | None]) -> None:
        self.subject, self.goal, self.watch = subject, goal, watch
        self.generator, self.tally = generator_for(subject.contract), Tally()
        self.last_config: Any = None
        self.witnesses: dict[Identity, list[Finding]] = {}
        self.known_to_hang: set[str] = set()

    def generate(self, seed: int) -> None:
        driver = _Escaping(self.subject.driver)
        subject = replace(self.subject, driver=driver)

        def machine() -> CacheMachine:
            keeps = self.tally.histories % self.generator.histories_per_config(subject.traits)
            config = self.last_config if keeps else None
            return CacheMachine(subject, self.conclude, self.known_to_hang, config)

        with suppress(_Stop), seeded_backend(seed) as backend:
            settings = hypothesis.settings(
                backend=backend,
                max_examples=2 * min(self.goal, ROUND),  # Some are empty. `conclude` counts.
                stateful_step_count=self.generator.moves_per_history,
                phases=[hypothesis.Phase.generate],
                database=None,
                derandomize=True,
                deadline=None,
                suppress_health_check=list(hypothesis.HealthCheck),
                verbosity=hypothesis.Verbosity.quiet,
            )
            for _ in range(0, self.goal, ROUND):
                run_state_machine_as_test(machine, settings=settings)  # type: ignore[arg-type]
        if driver.error:
            raise driver.error

    def conclude(self, checkers: list[Checker]) -> None:
        main, *probes = checkers
        self.last_config = main.config
        self.tally.histories += 1
        self.tally.steps += len(main.steps) + sum(len(p.steps) - len(main.steps) for p in probes)
        for checker in checkers:
            self.tally.exercised.update(checker.exercised)
            for finding in checker.findings.values():
                self.consider(finding)
        if self.watch(self.tally) or self.tally.histories >= self.goal:
            raise _Stop

    def consider(self, finding: Finding) -> None:
        if finding.identity not in self.tally.findings:
            lost = isinstance(finding.history.steps[-1].observation, Hung | Crashed)
            if lost and finding.identity not in rerun(self.subject, finding.history):
                self.tally.unrepeated += 1
                return
            self.accept(finding)
            self.witnesses[finding.identity] = []
        if (kept := self.witnesses.get(finding.identity)) is not None:
            kept[:] = sorted([*kept, finding], key=_size)[: self.generator.witnesses]

    def accept(self, finding: Finding) -> None:
        self.tally.findings[finding.identity] = finding
        last = finding.history.steps[-1]
        if isinstance(last.observation, Hung):
            self.known_to_hang.add(operation_name(type(last.operation)))

    def settle(self, laws: Collection[str]) -> None:
        findings = self.tally.findings
        due = [law for law, _ in self.witnesses if not laws or law in laws]
        steps = max(self.generator.shrink_steps, self.tally.steps) / max(1, len(due))
        while self.witnesses:
            identity, witnesses = self.witnesses.popitem()
            if laws and identity[0] not in laws:
                continue
            shrunk: list[Finding] = []
            for witness in witnesses:
                small = shrink(self.subject, witness, self.known_to_hang, steps)
                if (simpler := simpler_fault(self.subject, small)) is None:
                    shrunk.append(small)
                    if len(small.history.steps) <= 3:
                        break
                elif simpler.identity not in findings:
                    self.consider(simpler)
            if shrunk:
                findings[identity] = self.confirmed(
                    [*sorted(shrunk, key=_size), findings[identity]]
                )
            else:
                del findings[identity]

    def confirmed(self, candidates: list[Finding]) -> Finding:
        """The first that a fresh engine repeats, given its full time, or else the last as it is."""
        for finding in candidates:
            if repeated := rerun(self.subject, finding.history).get(finding.identity):
                return repeated
        return replace(candidates[-1], repeats=False)


def _size(finding: Finding) -> tuple[int, int]:
    return len(finding.history.steps), len(repr(finding.history.operations))
