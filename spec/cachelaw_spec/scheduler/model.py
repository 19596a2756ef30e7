"""The model that the worker runs: it gives each request the answer that arrived with it.

It never looks at the KV. The judge and the adapters each run one, and so agree on every sample.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.scheduler.operations import STOP, Arrive, Plan, Work


class Run(NamedTuple):
    """What came of one request's work."""

    work: Work
    start: int
    """Where it really began, given the drafts that have been rejected."""
    length: int
    """How many tokens the request had."""
    sampled: tuple[int, ...]
    """The accepted drafts and one token more, or nothing if the work stopped short of `length`."""

    @property
    def end(self) -> int:
        """The position after the last token, where the drafts begin."""
        return self.start + self.work.count

    @property
    def rejected(self) -> int:
        return self.work.drafts - max(0, len(self.sampled) - 1)


@dataclass(frozen=True)
class Model:
    arrivals: FrozenMap[str, Arrive] = field(default_factory=FrozenMap)
    lengths: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """How many tokens the worker has of each request. It keeps those that it samples."""
    in_flight: tuple[tuple[Run, ...], ...] = ()
    """The results that the scheduler has yet to take, oldest first."""


def expect(model: Model, arrival: Arrive) -> Model:
    return replace(model, arrivals=model.arrivals.updated({arrival.request: arrival}))


def run(model: Model, plan: Plan) -> Model:
    """The worker takes plans in order, so it may as well perform each at once."""
    runs = tuple(_run(model, work) for work in plan.work if work.request in model.arrivals)
    lengths = {each.work.request: each.length + len(each.sampled) for each in runs}
    return Model(model.arrivals, model.lengths.updated(lengths), (*model.in_flight, runs))


def take_results(model: Model) -> tuple[Model, tuple[Run, ...]]:
    return Model(model.arrivals, model.lengths, model.in_flight[1:]), model.in_flight[0]


def tokens(arrival: Arrive, start: int, count: int) -> tuple[int, ...]:
    """A request's tokens. A scheduler that plans ahead may run past the end of the answer."""
    known = (arrival.prompt.tokens + arrival.answer)[start : start + count]
    return known + (STOP,) * (count - len(known))


def drafts(arrival: Arrive, start: int, count: int) -> tuple[int, ...]:
    """The draft model's guesses at the same tokens."""
    guesses = enumerate(tokens(arrival, start, count), start - len(arrival.prompt.tokens))
    return tuple(token + (place in arrival.wrong_drafts) for place, token in guesses)


def drafts_in(arrival: Arrive, work: Work, end: int) -> tuple[int, ...]:
    """Nothing has been proposed for a request that starts, so its drafts are padding."""
    if work.length is None:
        return drafts(arrival, end, work.drafts)
    return tuple(token + 1 for token in tokens(arrival, end, work.drafts))


def _run(model: Model, work: Work) -> Run:
    arrival, start, length = model.arrivals[work.request], work.start, work.length
    if length is None:
        start -= _rejected_in_flight(model, work.request)
        length = model.lengths.get(work.request, 0)
    if start + work.count != length:
        return Run(work, start, length, ())
    right, guessed = tokens(arrival, length, work.drafts + 1), drafts_in(arrival, work, length)
    accepted = next((n for n, guess in enumerate(guessed) if guess != right[n]), work.drafts)
    return Run(work, start, length, right[: accepted + 1])


def _rejected_in_flight(model: Model, request: str) -> int:
    """The rejections since the request last started, of which the scheduler cannot know yet."""
    rejected = 0
    for runs in model.in_flight:
        for each in runs:
            if each.work.request == request:
                rejected = each.rejected + (rejected if each.work.length is None else 0)
    return rejected
