"""The history checker: the one place where steps meet the spec."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import groupby
from typing import Any, NamedTuple

from cachelaw_oracle.core.history import Finding, History, Identity, Step
from cachelaw_oracle.core.subject import Subject
from cachelaw_spec import Contract, Profile, Violation
from cachelaw_spec.contract import in_circumstances, judgement, operation_name
from cachelaw_spec.universal import Failure, check_call, check_profile, universal_laws


class Replayed(NamedTuple):
    number: int
    recorded: Step
    observation: Any
    violations: tuple[Violation, ...]
    left_out: str | None = None
    """Why the step was not run."""


class Checker:
    """Judges one history, step by step. It goes on after a violation, but not after a failure."""

    def __init__(self, contract: Contract, traits: Any, profile: Profile | None, config: Any):
        self.contract, self.config = contract, config
        self.state = contract.start(config, traits)
        self.steps: tuple[Step, ...] = ()
        self.findings: dict[Identity, Finding] = {}
        self.exercised: Counter[str] = Counter()
        self.ended = False
        self._laws = universal_laws(contract.name)
        self._profile = profile
        self._model = profile.start(config) if profile else None

    @property
    def history(self) -> History:
        return History(self.contract.name, self.config, self.steps)

    def why_invalid(self, operation: Any) -> str | None:
        """Why this operation cannot come next, or None if it can."""
        if self.ended:
            return "the engine has failed"
        return self.contract.why_invalid(self.state, operation)

    def observe(self, operation: Any, observation: Any) -> tuple[Violation, ...]:
        """Judge a valid operation by what was observed."""
        self.steps += (Step(operation, observation),)
        evidence = [*check_call(self._laws, operation, observation)]
        if isinstance(observation, Failure):
            self.ended = True
            unusual = self.contract.circumstances(self.state, operation)
            evidence = [
                in_circumstances(e, unusual) if isinstance(e, Violation) else e for e in evidence
            ]
        else:
            self.state, violations, exercised = self.contract.judge(
                self.state, operation, observation
            )
            evidence += [*exercised, *violations]
            if violations:
                self._profile = None  # Its disagreement would be the same fault, told again.
            evidence += self._compare_with_profile(operation, observation)
        _, violations, exercised = judgement(self.state, evidence)
        self.exercised.update(law.name for law in exercised)
        for violation in violations:
            finding = Finding(violation, self.history)
            self.findings.setdefault(finding.identity, finding)
        return violations

    def branch(self) -> "Checker":
        """A checker that continues from here on its own, and counts only what comes next."""
        other = copy(self)
        other.findings, other.exercised = {}, Counter()
        return other

    def _compare_with_profile(self, operation: Any, observation: Any) -> list[Any]:
        if self._profile is None:
            return []
        self._model, predicted = self._profile.step(self._model, operation)
        if not self._profile.binds(self._model):
            self._profile = None
            return []
        evidence = [*check_profile(self._laws, predicted, observation)]
        if any(isinstance(item, Violation) for item in evidence):
            self._profile = None  # From here on the model and the engine are in different states.
        return evidence


def check_history(
    contract: Contract, traits: Any, history: History, profile: Profile | None = None
) -> list[Finding]:
    """Judge recorded steps, with no engine. Raises ValueError at a step that cannot be judged."""
    checker = Checker(contract, traits, profile, history.config)
    for number, step in enumerate(history.steps, 1):
        reason = checker.why_invalid(step.operation)
        if reason or step.observation is None:
            raise ValueError(f"step {number}: {reason or 'nothing was observed'}")
        checker.observe(step.operation, step.observation)
    return list(checker.findings.values())


def begin(subject: Subject, config: Any) -> Checker:
    """Open a fresh cache, and a checker for it."""
    subject.driver.open(config)
    return Checker(subject.contract, subject.traits, subject.profile, config)


def perform(
    subject: Subject, checker: Checker, operations: Iterable[Any], known_to_hang: Iterable[str] = ()
) -> Checker:
    """Run operations on the open cache, leaving out those that are not valid in their turn.

    `known_to_hang` names operations that get less time.
    """
    for _, repeats in groupby(operations, id):  # A drain is one step, hundreds of times over.
        for operation in repeats:
            if checker.why_invalid(operation) is not None:
                break
            will_hang = operation_name(type(operation)) in known_to_hang
            checker.observe(operation, subject.driver.step(operation, hurried=will_hang))
    return checker


def rerun(subject: Subject, history: History) -> dict[Identity, Finding]:
    """The findings of a history's operations on a fresh engine."""
    subject.driver.restart()
    return perform(subject, begin(subject, history.config), history.operations).findings


def replay_steps(subject: Subject, checker: Checker, history: History) -> Iterator[Replayed]:
    """Run a saved history on the open cache. Raises ValueError at a step that cannot be meant.

    After an answer that differs from the record, a later step may rightly not apply.
    """
    diverged = False
    for number, step in enumerate(history.steps, 1):
        if reason := checker.why_invalid(step.operation):
            if not diverged and not checker.findings:
                raise ValueError(f"step {number} is not valid: {reason}")
            yield Replayed(number, step, None, (), reason)
        else:
            observation = subject.driver.step(step.operation)
            diverged |= step.observation not in (None, observation)
            yield Replayed(number, step, observation, checker.observe(step.operation, observation))
