"""Right schedulers of other shapes pass, and their faults are caught."""

from dataclasses import replace

import pytest

from cachelaw.reports.hints import hints_for
from cachelaw_oracle import search
from cachelaw_spec.scheduler import Traits
from caches.other_schedulers import FAULTY, RIGHT, AbortsBetweenSteps, adapter_for
from support import hunt, subject_of

RUNS = [("quick", 0), *(pytest.param("standard", s, marks=pytest.mark.long) for s in range(3))]


@pytest.mark.parametrize(("effort", "seed"), RUNS)
@pytest.mark.parametrize("kind", RIGHT)
def test_a_right_scheduler_passes(kind, effort, seed):
    subject = subject_of(adapter_for(kind))
    tally = search(subject, seed, effort)
    assert list(tally.findings) == []
    safety = [x.name for x in subject.contract.laws if x.level == "safety" and subject.supports(x)]
    required = ["scheduler.hit-is-computed", "scheduler.kv-is-kept"]
    assert all(map(tally.exercised.get, required if effort == "quick" else safety))


@pytest.mark.parametrize("kind", FAULTY)
def test_a_wrong_scheduler_is_caught_and_its_twin_is_right(kind):
    finding, _ = hunt(adapter_for(kind), *FAULTY[kind])
    assert finding
    assert kind.__base__ in RIGHT


def test_an_abort_that_comes_too_early_names_its_trait():
    undeclared = replace(adapter_for(AbortsBetweenSteps), traits=Traits())
    finding, _ = hunt(undeclared, "scheduler.answer-is-delivered")
    hints = hints_for(subject_of(undeclared), finding)
    assert ("aborts", "between steps") in [(hint.trait, hint.value) for hint in hints]
