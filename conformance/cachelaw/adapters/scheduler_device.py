"""The memory of a worker that moves no bytes. It writes down what it is asked, for the judge."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from cachelaw_spec.kv import Table
from cachelaw_spec.scheduler import Action, Plan, Step

Pairs = Iterable[tuple[int, int]]
"""Each a source block and a target block."""


class Ended(NamedTuple):
    job: Hashable
    succeeded: bool


class _Transfer(NamedTuple):
    job: Hashable
    stream: str | None
    started: Action


class Device:
    """Call it from `schedule`, in the order in which the engine's worker does these things.

    A `job` is the engine's own name for a transfer. Transfers on one `stream` end in order, and
    one without a stream may overtake any.
    """

    def __init__(self) -> None:
        self._numbers = count(1)
        self._pending: list[_Transfer] = []
        self._ended: list[Ended] = []
        self._step: Step | None = None
        self.begin(Step())

    def zero(self, blocks: Iterable[int]) -> None:
        if targets := tuple(map(int, blocks)):
            self._actions.append(Action("zero", targets=targets))

    def copy(self, pairs: Pairs) -> None:
        """Copy blocks of the device as one batch, which reads all sources before it writes."""
        sources, targets = _ends(pairs)
        if targets:
            self._actions.append(Action("copy", sources, targets))

    def move_states(self) -> None:
        """Needed only if the worker does more between that and the forward pass."""
        self._actions.append(Action("move states"))

    def forward(self) -> None:
        """The model runs now. Without this call, it runs last."""
        self._actions = self._after

    def store(self, job: Hashable, pairs: Pairs, *, stream: str | None = None) -> None:
        """Start to copy blocks of the device to blocks of the host."""
        self._start(job, stream, Action("store", *_ends(pairs)))

    def load(
        self, job: Hashable, pairs: Pairs, requests: Iterable[str], *, stream: str | None = None
    ) -> None:
        """Start to copy blocks of the host to blocks of the device, for these requests."""
        self._start(job, stream, Action("load", *_ends(pairs), requests=tuple(requests)))

    def send(self, job: Hashable, request: str, positions: range, tables: Sequence[Table]) -> None:
        """Start to send a request's KV to a peer."""
        self._start(job, None, _between_peers(Action("send"), request, positions, tables))

    def receive(
        self, job: Hashable, request: str, positions: range, tables: Sequence[Table]
    ) -> None:
        """Start to fetch a request's KV from a peer."""
        self._start(job, None, _between_peers(Action("receive"), request, positions, tables))

    def wait(self, jobs: Iterable[Hashable]) -> None:
        """Flush: these transfers land now, and with them all before them on their streams."""
        wanted, streams, due = set(jobs), set[str | None](), []
        for transfer in reversed(self._pending):
            if transfer.job in wanted or (transfer.stream and transfer.stream in streams):
                streams.add(transfer.stream)
                due.append(transfer)
        for transfer in reversed(due):
            self._end(transfer, True)

    def poll(self) -> list[Ended]:
        """The transfers that have ended since the last poll. Call it last in each plan.

        The first call in a step ends those that the history does not hold back.
        """
        if self._step is not None:
            self._end_those_due(self._step)
            self._step = None
        ended, self._ended = self._ended, []
        return ended

    def begin(self, step: Step) -> None:
        """For the loop: a step begins."""
        self._step = step
        self._before: list[Action] = []
        self._after: list[Action] = []
        self._actions = self._before

    def complete(self, plan: Plan) -> Plan:
        """For the loop: the plan, with what was done in this step."""
        before, after = plan.before + tuple(self._before), plan.after + tuple(self._after)
        return replace(plan, before=before, after=after)

    def _end_those_due(self, step: Step) -> None:
        held_up = set[str | None]()
        for place, transfer in enumerate(self._pending[:]):
            if place in step.slow or (transfer.stream and transfer.stream in held_up):
                held_up.add(transfer.stream)
            else:
                is_load = transfer.started.kind in ("load", "receive")
                self._end(transfer, not (is_load and place in step.fails))

    def _start(self, job: Hashable, stream: str | None, action: Action) -> None:
        self._actions.append(started := replace(action, transfer=next(self._numbers)))
        self._pending.append(_Transfer(job, stream, started))

    def _end(self, transfer: _Transfer, succeeded: bool) -> None:
        self._pending.remove(transfer)
        number = transfer.started.transfer
        self._actions.append(Action("land" if succeeded else "fail", transfer=number))
        self._ended.append(Ended(transfer.job, succeeded))


def _ends(pairs: Pairs) -> tuple[tuple[int, ...], tuple[int, ...]]:
    listed = list(pairs)
    return tuple(int(source) for source, _ in listed), tuple(int(target) for _, target in listed)


def _between_peers(
    action: Action, request: str, positions: range, tables: Sequence[Table]
) -> Action:
    span = (positions.start, positions.stop)
    return replace(action, requests=(request,), positions=span, tables=tuple(tables))
