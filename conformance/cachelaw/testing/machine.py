"""A Hypothesis machine to subclass, for rules and invariants of your own beside the laws."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar

import hypothesis
from hypothesis.stateful import invariant

from cachelaw.adapters.adapter import Adapter
from cachelaw.formats.notation import as_text, finding_lines
from cachelaw.wire.client import connect
from cachelaw_oracle.core.checker import Checker
from cachelaw_oracle.core.history import Identity
from cachelaw_oracle.search.machine import CacheMachine
from cachelaw_spec.universal import Failure


class LawMachine(CacheMachine):
    """Set `adapter` in a subclass, and let pytest collect its `TestCase`.

    The cache runs in the test's process. A broken law is an AssertionError that tells its history.
    """

    adapter: ClassVar[Adapter]
    accepted: ClassVar[Collection[Identity]] = ()
    """The findings that do not fail the test, each as a law's name and a cause."""
    cache: Any
    """What the adapter's `open` returned for this history."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        test_case: Any = cls.TestCase
        test_case.settings = hypothesis.settings(test_case.settings, stateful_step_count=20)

    def __init__(self) -> None:
        if not isinstance(getattr(self, "adapter", None), Adapter):
            raise TypeError(f"set {type(self).__name__}.adapter to a cachelaw.Adapter")
        self._failed, self._resources = False, ExitStack()
        [loaded] = self._resources.enter_context(connect((replace(self.adapter, open=self._open),)))
        super().__init__(loaded.subject, self._raise_findings)

    @property
    def state(self) -> Any:
        """What the contract's judge knows so far."""
        return self._running.state

    def perform(self, operation: Any) -> Any:
        """Run and judge an operation. Returns the observation, or None if it is not valid now."""
        checker = self._running
        if checker.why_invalid(operation):
            return None
        observation = self._subject.driver.step(operation)
        checker.observe(operation, observation)
        self._raise_findings([checker])
        return None if isinstance(observation, Failure) else observation

    @invariant()
    def laws_hold(self) -> None:
        self._raise_findings([self._running])

    def teardown(self) -> None:
        try:
            if not self._failed:
                super().teardown()
        finally:
            self._resources.close()

    def _open(self, config: Any) -> Any:
        self.cache = self.adapter.open(config)
        return self.cache

    @property
    def _running(self) -> Checker:
        if self._checker is None:
            raise RuntimeError("no cache is open yet; use it in a rule, not in `initialize`")
        return self._checker

    def _raise_findings(self, checkers: list[Checker]) -> None:
        for finding in (each for checker in checkers for each in checker.findings.values()):
            if finding.violation.law.level != "advisory" and finding.identity not in self.accepted:
                self._failed = True
                raise AssertionError(as_text(finding_lines(finding)))
