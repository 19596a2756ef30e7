"""Racing real processes on one cache, and recording when each call starts and ends.

Chance alone seldom lands one process in another's critical moment, and never on a single core. So
in most rounds one call is paused partway while the others run, and is then resumed or killed.
"""

import itertools
import math
import statistics
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from random import Random
from typing import Any

from cachelaw_oracle.concurrency.linearizer import MAX_TRIALS, Ruling, linearize, overlapping
from cachelaw_oracle.concurrency.race import Hold, Race, Round, race_for
from cachelaw_oracle.core.history import Finding, History, Identity, Span, Step
from cachelaw_oracle.core.subject import Process, Subject
from cachelaw_oracle.search.generator import Effort, Operations, generator_for
from cachelaw_oracle.search.loop import Races, Tally
from cachelaw_spec import Law
from cachelaw_spec.concurrency import Concurrency
from cachelaw_spec.universal import Crashed, Failure, Hung


def race(
    subject: Subject,
    seed: int = 0,
    effort: Effort = "standard",
    tally: Tally | None = None,
    *,
    watch: Callable[[Tally], bool | None] = lambda _tally: None,
    subjects: int = 1,
    max_trials: int = MAX_TRIALS,
) -> Tally:
    """Add runs on real processes to a tally, if the subject can be opened from several.

    The laws that the tally already has findings for are excused, so that they hide no race.
    `watch` is called after each history, and ends the runs by returning True.
    """
    tally, plan = tally or Tally(), race_for(subject.contract)
    rules = subject.contract.concurrency
    if not (plan and rules and subject.spawn and subject.supports(rules.law)):
        return tally
    earlier = [each for each in tally.findings.values() if not each.history.concurrent]
    excused = {each.violation.law for each in earlier}
    lost_once: set[Identity] = set()
    goal = math.ceil(plan.share * generator_for(subject.contract).histories(effort, subjects))
    with ExitStack() as stack:
        crowd = _Crowd(subject.spawn, plan, rules, stack)
        for number in range(goal):
            history = crowd.record(subject, Random(f"{seed} {number}"))
            ruling = _judge(subject, history, excused, max_trials)
            spans = [(step.operation, step.span) for step in history.steps if step.span]
            kills = sum(operation == rules.death(span.process) for operation, span in spans)
            tally.races += Races(1, len(spans) - kills, kills, int(ruling.unknown))
            tally.exercised[rules.law.name] += 0 if ruling.unknown else overlapping(history)
            lost = any(isinstance(step.observation, Hung | Crashed) for step in history.steps)
            # A race cannot be replayed, so a hang or a crash has to happen twice to count.
            counted = [each for each in ruling.findings if not lost or each.identity in lost_once]
            lost_once.update(each.identity for each in ruling.findings if lost)
            for finding in counted:
                _keep_shortest(tally, finding)
            if watch(tally) or (lost and counted):
                break
    tally.unrepeated += len(lost_once - tally.findings.keys())
    return tally


def _judge(subject: Subject, history: History, excused: set[Law], max_trials: int) -> Ruling:
    arguments = subject.contract, subject.traits, history, subject.profile
    try:
        return linearize(*arguments, excused=excused, max_trials=max_trials)
    except ValueError:
        if not excused:
            raise
        return Ruling(unknown=True)  # A script relied on an answer that an excused law got wrong.


def _keep_shortest(tally: Tally, finding: Finding) -> None:
    kept = tally.findings.setdefault(finding.identity, finding).history
    if kept.concurrent and len(finding.history.steps) < len(kept.steps):
        tally.findings[finding.identity] = finding


class _Crowd:
    """The processes last from one history to the next, unless they are killed."""

    def __init__(
        self, spawn: Callable[[], Process], plan: Race, rules: Concurrency, stack: ExitStack
    ) -> None:
        self._spawn, self._plan, self._rules, self._stack = spawn, plan, rules, stack
        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="cachelaw-races-"))
        self._threads = stack.enter_context(ThreadPoolExecutor(max_workers=32))
        self._processes: dict[str, Process] = {}
        self._directories: dict[str, tempfile.TemporaryDirectory[str]] = {}
        """Where each process has its cache open."""
        self._seconds = deque([0.001], maxlen=64)
        self._clock = itertools.count()
        self._steps: list[Step] = []

    def record(self, subject: Subject, random: Random) -> History:
        """One history on a new cache. It ends early if a call fails."""
        config, self._steps, self._clock = self._plan.config(random), [], itertools.count()
        directory = tempfile.TemporaryDirectory(dir=self._folder)
        self._stack.callback(directory.cleanup)
        for round_ in self._plan.rounds(random, config, subject.traits, self._steps):
            for name in round_.scripts:
                self._join(name, config, directory)
            self._play(round_)
            self._steps.sort(key=lambda step: step.span.start if step.span else 0)
            if any(isinstance(step.observation, Failure) for step in self._steps):
                for name in list(self._directories):
                    self._kill(name)
                break
        return History(subject.contract.name, config, tuple(self._steps))

    def _join(self, name: str, config: Any, directory: tempfile.TemporaryDirectory[str]) -> None:
        if name not in self._processes:
            self._processes[name] = self._stack.enter_context(closing(self._spawn()))
        if (last := self._directories.get(name)) is not directory:
            self._processes[name].join(config, directory.name)
            self._directories[name] = directory
            if last and last not in self._directories.values():
                last.cleanup()

    def _kill(self, name: str) -> None:
        self._processes[name].restart()
        del self._directories[name]

    def _play(self, round_: Round) -> None:
        hold, scripts = round_.hold, dict(round_.scripts)
        if hold is None:
            _finish(self._start(scripts))
            return
        script = scripts.pop(hold.process)
        if self._run(hold.process, script[: hold.index]):
            self._hold(hold, script[hold.index], script[hold.index + 1 :], scripts)

    def _hold(
        self, hold: Hold, operation: Any, rest: Operations, others: dict[str, Operations]
    ) -> None:
        name, process, start = hold.process, self._processes[hold.process], next(self._clock)
        observation = process.pause(operation, hold.at)
        end = None if observation is None else next(self._clock)
        running = self._start(others)
        self._let_run(running)
        if hold.kill:
            death = next(self._clock)
            self._kill(name)
            _finish(running)
            # A call that was under way at the death may have looked too early to see it. And the
            # last write may show only once another process has taken over the lock.
            later = next(self._clock)
            span = Span(name, start, end or later, killed=end is None)
            self._steps.append(Step(operation, observation, span))
            self._steps.append(Step(self._rules.death(name), None, Span(name, death, later)))
            return
        if end is None:
            observation, end = process.resume(), next(self._clock)
        if self._note(operation, observation, Span(name, start, end)):
            self._run(name, rest)
        _finish(running)

    def _start(self, scripts: dict[str, Operations]) -> list[Future[bool]]:
        return [self._threads.submit(self._run, *each) for each in scripts.items()]

    def _let_run(self, running: list[Future[bool]]) -> None:
        """Wait until the scripts end, or seem to wait for a lock. Only coverage depends on this."""
        patience, count = min(0.25, max(0.003, 4 * statistics.median(self._seconds.copy()))), -1
        while count < len(self._steps):
            count = len(self._steps)
            if not wait(running, patience).not_done:
                return

    def _run(self, name: str, script: Operations) -> bool:
        """False if a call failed."""
        for operation in script:
            start, began = next(self._clock), time.monotonic()
            observation = self._processes[name].step(operation)
            self._seconds.append(time.monotonic() - began)
            if not self._note(operation, observation, Span(name, start, next(self._clock))):
                return False
        return True

    def _note(self, operation: Any, observation: Any, span: Span) -> bool:
        failed = isinstance(observation, Failure)
        seen = observation if failed else self._rules.visible(operation, observation)
        self._steps.append(Step(operation, seen, span))
        return not failed


def _finish(running: list[Future[bool]]) -> None:
    for script in wait(running).done:
        script.result()
