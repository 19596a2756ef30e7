"""The engine loop and the fake worker that every adapter of the `scheduler` contract needs."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from typing import Any

from cachelaw_spec import scheduler
from cachelaw_spec.scheduler import Outcome, sampling

Tokens = Mapping[str, tuple[int, ...]]


class SchedulerLoop(ABC):
    """Plans while there is work, and takes results once `plans_in_flight` are outstanding."""

    def __init__(self, config: scheduler.Config) -> None:
        self.config = config
        self._sampler = sampling.Sampler()
        self._in_flight: deque[Any] = deque()

    @abstractmethod
    def add(self, arrival: scheduler.Arrive) -> bool:
        """Queue a request, without looking at the tokens of its answer. False if it is refused."""

    @abstractmethod
    def cancel(self, request: str) -> None: ...

    @abstractmethod
    def forget(self, reset: scheduler.Reset) -> bool:
        """Reset the caches. False if that is refused."""

    @abstractmethod
    def schedule(self) -> tuple[Any, scheduler.Plan] | None:
        """The engine's plan as it is and in the contract's words, or None if it has no work."""

    @abstractmethod
    def update(self, plan: Any, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        """Hand over what the worker sampled for a plan, and the drafts that it proposes next."""

    @abstractmethod
    def held(self) -> tuple[int, int]:
        """How many blocks and how many embeddings cannot be given to a new request."""

    def arrive(self, operation: scheduler.Arrive) -> Outcome:
        self._sampler = self._sampler.expect(operation)
        return Outcome(refused=not self.add(operation))

    def abort(self, operation: scheduler.Abort) -> Outcome:
        self.cancel(operation.request)
        return Outcome()

    def reset(self, operation: scheduler.Reset) -> Outcome:
        return Outcome(refused=not self.forget(operation))

    def step(self, operation: scheduler.Step) -> Outcome:
        plan = None
        if scheduled := self.schedule():
            original, plan = scheduled
            self._in_flight.append(original)
            self._sampler = self._sampler.run(plan)
        for request in operation.aborts:
            self.cancel(request)
        if not self._in_flight:
            blocks, embeddings = self.held()
            return Outcome(held_blocks=blocks, held_embeddings=embeddings)
        if plan and len(self._in_flight) < self.config.plans_in_flight:
            return Outcome(plan=plan)
        return Outcome(plan=plan, report=self._take_results())

    def _take_results(self) -> scheduler.Report:
        runs, self._sampler = self._sampler.in_flight[0], self._sampler.without_oldest()
        sampled, drafts = {}, {}
        for run in filter(lambda run: run.sampled, runs):
            arrival, length = self._sampler.arrivals[run.request], run.length + len(run.sampled)
            sampled[run.request] = run.sampled
            drafts[run.request] = sampling.drafts(arrival, length, self.config.max_drafts)
        return self.update(self._in_flight.popleft(), sampled, drafts)
