"""The engine loop and the fake worker that every adapter of the `scheduler` contract needs."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from cachelaw.adapters.scheduler_device import Device
from cachelaw.adapters.scheduler_ids import Ids
from cachelaw_spec import scheduler
from cachelaw_spec.kv import Table
from cachelaw_spec.scheduler import Outcome, sampling

Tokens = Mapping[str, tuple[int, ...]]


def table_of(blocks: Iterable[int]) -> Table:
    """The blocks of an engine whose id 0 is a placeholder, in the contract's words."""
    return tuple(block or None for block in blocks)


class SchedulerLoop(ABC):
    """Plans while there is work, and takes results once `plans_in_flight` are outstanding.

    A subclass builds its engine from the `Config`, and translates in `add`, `schedule`, `update`
    and `held`, and if the engine has them, in `cancel` and `forget`.
    """

    def __init__(self, config: scheduler.Config) -> None:
        self.config = config
        self.device = Device()
        """Told by `schedule` what the worker does to memory, besides running the model."""
        self._ids = Ids()
        self._sampler = sampling.Sampler()
        self._in_flight: deque[Any] = deque()

    @abstractmethod
    def add(self, arrival: scheduler.Arrive) -> bool:
        """Queue a request. False if the engine refuses it.

        Give the engine `len(arrival.answer)` as the most tokens to generate and `STOP` as a stop
        token, and nothing else of the answer. If the arrival `takes_over` from another, its
        `request` is already that one's id.
        """

    def cancel(self, request: str) -> None:
        """Abort a live request. It may be waiting, running, or in a plan that is in flight."""
        raise NotImplementedError('write `cancel`, or declare `Traits(aborts="never")`')

    def forget(self, reset: scheduler.Reset) -> bool:
        """Reset the prefix cache, and whatever else `reset` names. False if that is refused."""
        raise NotImplementedError("write `forget`, or declare `Traits(resets=False)`")

    @abstractmethod
    def schedule(self) -> tuple[Any, scheduler.Plan] | None:
        """Have the engine make a plan. Return it as it is, and in the contract's words.

        Return None, and make no plan, if the engine's own loop would wait for a request now. A
        plan without work is still a plan, and may tell the worker what to forget.
        """

    @abstractmethod
    def update(self, plan: Any, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        """Give the engine the results of its oldest plan, and return what it tells the clients.

        `plan` is the engine's own, from `schedule`. For each request whose work reached its last
        token, `sampled` has the accepted drafts and one token more, and `drafts` the guesses at
        the tokens after those.
        """

    @abstractmethod
    def held(self) -> tuple[int, int]:
        """How many blocks, and how many embeddings, the engine cannot give to a new request.

        It is asked only when idle. What is merely cached does not count.
        """

    def held_on_host(self) -> int:
        """Likewise, how many blocks of the host tier cannot be evicted."""
        return 0

    def arrive(self, operation: scheduler.Arrive) -> Outcome:
        self._sampler = self._sampler.expect(operation)
        return Outcome(refused=not self.add(self._ids.arrival(operation)))

    def abort(self, operation: scheduler.Abort) -> Outcome:
        self.cancel(self._ids.of(operation.request))
        return Outcome()

    def reset(self, operation: scheduler.Reset) -> Outcome:
        return Outcome(refused=not self.forget(operation))

    def step(self, operation: scheduler.Step) -> Outcome:
        plan = None
        self.device.begin(operation)
        if scheduled := self.schedule():
            self._in_flight.append(scheduled[0])
            plan = self._ids.plan(self.device.complete(scheduled[1]))
            self._sampler = self._sampler.run(plan)
        for request in operation.aborts:
            self.cancel(self._ids.of(request))
        if not self._in_flight:
            blocks, embeddings = self.held()
            on_host = self.held_on_host()
            return Outcome(held_blocks=blocks, held_embeddings=embeddings, held_host_blocks=on_host)
        if plan and len(self._in_flight) < self.config.plans_in_flight:
            return Outcome(plan=plan)
        return Outcome(plan=plan, report=self._take_results())

    def _take_results(self) -> scheduler.Report:
        runs, self._sampler = self._sampler.in_flight[0], self._sampler.without_oldest()
        sampled, drafts = {}, {}
        for run in filter(lambda run: run.sampled, runs):
            arrival, length = self._sampler.arrivals[run.request], run.length + len(run.sampled)
            id_ = self._ids.of(run.request)
            sampled[id_] = run.sampled
            drafts[id_] = sampling.drafts(arrival, length, self.config.max_drafts)
        return self._ids.report(self.update(self._in_flight.popleft(), sampled, drafts))
