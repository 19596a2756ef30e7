"""Tying the explorer to the code: its paths are run on the caches that claim the profile."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cachelaw_oracle.core.checker import begin, perform
from cachelaw_oracle.core.history import Finding, History, Identity
from cachelaw_oracle.core.subject import Subject
from cachelaw_oracle.explore.explorer import Exploration
from cachelaw_oracle.search.generator import generator_for


@dataclass
class Retracing:
    paths: int = 0
    """How many of the exploration's paths some subject could take."""
    steps: int = 0
    findings: dict[Identity, Finding] = field(default_factory=dict)


def retrace(exploration: Exploration, subjects: Sequence[Subject]) -> Retracing:
    """Run a path for each kind of transition on the first subject whose traits allow all of it.

    The contract's first probe follows, for a step may change what its own answer does not show.
    """
    contract, result = exploration.contract, Retracing()
    if exploration.scope.contract:  # No subject takes the steps inside an operation.
        return result
    profile, probes = contract.profiles[exploration.scope.profile], generator_for(contract).probes
    claimants = [s for s in subjects if s.contract is contract and s.profile is profile]
    for path in exploration.paths:
        if subject := next((each for each in claimants if _can_take(each, path)), None):
            checker = perform(subject, begin(subject, path.config), path.operations)
            if not checker.ended:
                perform(subject, checker, next(iter(probes(checker.state, checker.steps)), ()))
            result.paths += 1
            result.steps += len(checker.steps)
            for identity, finding in checker.findings.items():
                if finding.violation.law.level != "advisory":
                    result.findings.setdefault(identity, finding)
    return result


def _can_take(subject: Subject, path: History) -> bool:
    contract = subject.contract
    state = contract.start(path.config, subject.traits)
    for step in path.steps:
        if contract.why_invalid(state, step.operation):
            return False
        state = contract.judge(state, step.operation, step.observation).state
    return True
