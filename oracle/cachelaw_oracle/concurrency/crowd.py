"""Playing rounds on real processes, and recording when each call starts and ends."""

import itertools
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from typing import Any

from cachelaw_oracle.concurrency.race import Call, Round
from cachelaw_oracle.core.history import Span, Step
from cachelaw_oracle.core.subject import Process
from cachelaw_spec.concurrency import Concurrency
from cachelaw_spec.universal import Failure


class Crowd:
    """Processes on one cache. They last from one cache to the next, unless they are killed."""

    def __init__(self, spawn: Callable[[], Process], rules: Concurrency, stack: ExitStack) -> None:
        self._spawn, self._rules, self._stack = spawn, rules, stack
        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="cachelaw-races-"))
        self._threads = stack.enter_context(ThreadPoolExecutor(max_workers=32))
        self._processes: dict[str, Process] = {}
        self._directories: dict[str, tempfile.TemporaryDirectory[str]] = {}
        """Where each process has its cache open."""
        self._seconds = deque([0.001], maxlen=64)
        self.least_patience_seconds = 0.003
        """For how long a pause goes on, at least, once the other processes make no progress."""

    def open(self, config: Any) -> None:
        """Start a history on a new cache."""
        self.config, self.failed, self._clock = config, False, itertools.count()
        self.rounds: list[Round] = []
        self.steps: list[Step] = []
        self._directory = tempfile.TemporaryDirectory(dir=self._folder)
        self._stack.callback(self._directory.cleanup)

    def play(self, round_: Round) -> None:
        """Run a round to its end. A call that fails ends the history, and later rounds are idle."""
        if self.failed or not round_:
            return
        self.rounds.append(round_)
        scripts: dict[str, list[Call]] = {}
        for call in round_:
            self._join(call.process)
            scripts.setdefault(call.process, []).append(call)
        paused = next((call for call in round_ if call.pause_at is not None), None)
        if paused is None:
            _finish(self._start(scripts.values()))
        else:
            script = scripts.pop(paused.process)
            index = script.index(paused)
            if self._run(script[:index]):
                self._interrupt(paused, script[index + 1 :], scripts.values())
        self.steps.sort(key=lambda step: step.span.start if step.span else 0)
        if self.failed:
            for name in list(self._directories):
                self._kill(name)

    def _join(self, name: str) -> None:
        if name not in self._processes:
            self._processes[name] = self._stack.enter_context(closing(self._spawn()))
        if (last := self._directories.get(name)) is not self._directory:
            self._processes[name].join(self.config, self._directory.name)
            self._directories[name] = self._directory
            if last and last not in self._directories.values():
                last.cleanup()

    def _kill(self, name: str) -> None:
        self._processes[name].restart()
        del self._directories[name]

    def _interrupt(self, call: Call, rest: list[Call], others: Iterable[list[Call]]) -> None:
        """Pause the call, let the others run, and then resume it or kill its process."""
        name, process, start = call.process, self._processes[call.process], next(self._clock)
        observation = process.pause(call.operation, call.pause_at or 0)
        end = None if observation is None else next(self._clock)
        running = self._start(others)
        self._let_run(running)
        if call.kill:
            death = next(self._clock)
            self._kill(name)
            _finish(running)
            # A call that was under way at the death may have looked too early to see it. And the
            # last write may show only once another process has taken over the lock.
            later = next(self._clock)
            self._note(call.operation, observation, Span(name, start, end or later, end is None))
            self._note(self._rules.death(name), None, Span(name, death, later))
            return
        if end is None:
            observation, end = process.resume(), next(self._clock)
        if self._note(call.operation, observation, Span(name, start, end)):
            self._run(rest)
        _finish(running)

    def _start(self, scripts: Iterable[list[Call]]) -> list[Future[bool]]:
        return [self._threads.submit(self._run, script) for script in scripts]

    def _let_run(self, running: list[Future[bool]]) -> None:
        """Wait until the scripts end, or seem to wait for a lock. Only coverage depends on this."""
        usual = statistics.median(self._seconds.copy())
        patience, count = min(0.25, max(self.least_patience_seconds, 4 * usual)), -1
        while count < len(self.steps):
            count = len(self.steps)
            if not wait(running, patience).not_done:
                return

    def _run(self, script: list[Call]) -> bool:
        """False if a call failed."""
        for name, operation, *_ in script:
            start, began = next(self._clock), time.monotonic()
            observation = self._processes[name].step(operation)
            self._seconds.append(time.monotonic() - began)
            if not self._note(operation, observation, Span(name, start, next(self._clock))):
                return False
        return True

    def _note(self, operation: Any, observation: Any, span: Span) -> bool:
        if failed := isinstance(observation, Failure):
            self.failed = True
        elif observation is not None:
            observation = self._rules.visible(operation, observation)
        self.steps.append(Step(operation, observation, span))
        return not failed


def _finish(running: list[Future[bool]]) -> None:
    for script in wait(running).done:
        script.result()
