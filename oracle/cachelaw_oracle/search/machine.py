"""The Hypothesis stateful machine, the same for every contract."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from hypothesis.strategies import DataObject, data

from cachelaw_oracle.core.checker import Checker, begin, perform
from cachelaw_oracle.core.subject import Subject
from cachelaw_oracle.search.generator import generator_for
from cachelaw_spec.contract import operation_name


class CacheMachine(RuleBasedStateMachine):
    """Grows one history, each move drawn from the judge's state, and then probes its end.

    A violation does not stop the machine, so that it cannot hide the next one. `conclude` gets the
    checker of the history, followed by those of its probes. A `config` replaces the plan's.
    """

    def __init__(
        self,
        subject: Subject,
        conclude: Callable[[list[Checker]], None],
        known_to_hang: Collection[str] = (),
        config: Any = None,
    ) -> None:
        super().__init__()
        self._subject, self._conclude, self._known_to_hang = subject, conclude, known_to_hang
        self._generator, self._config = generator_for(subject.contract), config
        self._checker: Checker | None = None

    @initialize(source=data())
    def open(self, source: DataObject) -> None:
        self._plan = source.draw(self._generator.plans(self._subject.traits))
        self._plan = replace(self._plan, config=self._config or self._plan.config)
        self._checker = begin(self._subject, self._plan.config)

    @rule(source=data())
    def move(self, source: DataObject) -> None:
        checker = self._checker
        if checker and not checker.ended:
            move = source.draw(self._generator.moves(self._plan, checker.state, checker.steps))
            self._checker = None  # If the driver raises, there is no history to conclude.
            self._checker = perform(self._subject, checker, move, self._known_to_hang)

    def teardown(self) -> None:
        if self._checker and self._checker.steps:
            self._conclude([self._checker, *self._probe(self._checker)])

    def _probe(self, checker: Checker) -> list[Checker]:
        probed: list[Checker] = []
        for probe in () if checker.ended else self._generator.probes(checker.state, checker.steps):
            if probed and not self._return_to(checker):
                break
            probed.append(perform(self._subject, checker.branch(), probe, self._known_to_hang))
        return probed

    def _return_to(self, checker: Checker) -> bool:
        """Bring a fresh cache to the end of the history. False if it answers otherwise."""
        driver = self._subject.driver
        driver.open(checker.config)
        for step in checker.steps:
            will_hang = operation_name(type(step.operation)) in self._known_to_hang
            if driver.step(step.operation, hurried=will_hang) != step.observation:
                return False
        return True
