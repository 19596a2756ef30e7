"""The language model that the worker runs: it gives each request the answer that arrived with it.

It never looks at the KV. The judge and the adapters each run one, and so agree on every sample.

With speculative decoding, a draft model guesses the next few tokens, and one step computes them
all. Those up to the first wrong guess are accepted, and one token more is sampled after them.
"""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Group, Prompt, Slot, followed_by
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
    def request(self) -> str:
        return self.work.request

    @property
    def end(self) -> int:
        """The position after the last token, where the drafts begin."""
        return self.start + self.work.count

    @property
    def accepted_end(self) -> int:
        """The position after the last accepted draft."""
        return self.end + max(0, len(self.sampled) - 1)

    @property
    def written_end(self) -> int:
        """The position after the last draft."""
        return self.end + self.work.drafts


@dataclass(frozen=True)
class Sampler:
    arrivals: FrozenMap[str, Arrive] = field(default_factory=FrozenMap)
    lengths: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """How many tokens the worker has of each request. It keeps those that it samples."""
    in_flight: tuple[tuple[Run, ...], ...] = ()
    """The results that the scheduler has yet to take, oldest first."""
    ends: FrozenMap[str, int] = field(default_factory=FrozenMap)
    """Where each request's last work ended, if that came with whole tables."""
    prefilling: frozenset[str] = frozenset()
    """The requests whose last work stopped short of their last token."""

    def expect(self, arrival: Arrive) -> "Sampler":
        """Learn a request's answer."""
        return replace(self, arrivals=self.arrivals.updated({arrival.request: arrival}))

    def as_meant(self, plan: Plan) -> Plan:
        """The plan, without a `length` in work that has whole tables and merely runs on."""
        ends = self.ends.without(plan.dropped)
        work = tuple(
            replace(each, length=None)
            if each.whole
            and (each.start, each.length)
            == (ends.get(each.request), self.lengths.get(each.request))
            else each
            for each in plan.work
        )
        return replace(plan, work=work)

    def run(self, plan: Plan) -> "Sampler":
        """The worker takes plans in order, so it may as well perform each at once."""
        known = (work for work in self.as_meant(plan).work if work.request in self.arrivals)
        runs = tuple(map(self._run, known))
        lengths = {run.request: run.length + len(run.sampled) for run in runs}
        ends = {run.request: run.accepted_end for run in runs if run.work.whole}
        return replace(
            self,
            lengths=self.lengths.updated(lengths),
            in_flight=(*self.in_flight, runs),
            ends=self.ends.without(plan.dropped).updated(ends),
            prefilling=self.prefilling.difference(lengths)
            | {x.request for x in runs if not x.sampled},
        )

    def without_oldest(self) -> "Sampler":
        """Once the scheduler has taken the results of the oldest plan."""
        return replace(self, in_flight=self.in_flight[1:])

    def _run(self, work: Work) -> Run:
        """Work that reaches the request's last token samples, and accepts the right drafts."""
        arrival, start, length = self.arrivals[work.request], work.start, work.length
        if length is None:
            start -= self._rejected_in_flight(work.request)
            length = self.lengths.get(work.request, 0)
        if start + work.count != length:
            return Run(work, start, length, ())
        right, guessed = tokens(arrival, length, work.drafts + 1), _drafts_in(arrival, work, length)
        accepted = next((n for n, guess in enumerate(guessed) if guess != right[n]), work.drafts)
        return Run(work, start, length, right[: accepted + 1])

    def _rejected_in_flight(self, request: str) -> int:
        """The rejections since the request last started, of which the scheduler cannot know yet."""
        rejected = 0
        for run in (run for runs in self.in_flight for run in runs if run.request == request):
            earlier = 0 if run.work.starts else rejected
            rejected = earlier + run.written_end - run.accepted_end
        return rejected


def tokens(arrival: Arrive, start: int, count: int) -> tuple[int, ...]:
    """A request's tokens. A scheduler with plans in flight may run past the end of the answer."""
    known = (arrival.prompt.tokens + arrival.answer)[start : start + count]
    return known + (STOP,) * (count - len(known))


def drafts(arrival: Arrive, start: int, count: int) -> tuple[int, ...]:
    """The draft model's guesses at the same tokens."""
    guesses = enumerate(tokens(arrival, start, count), start - len(arrival.prompt.tokens))
    return tuple(token + (place in arrival.wrong_drafts) for place, token in guesses)


def slots_of(arrival: Arrive, run: Run, group: Group) -> tuple[Slot, ...]:
    """What a run computes, or would have, at each position from the first. There may be more."""
    known, needed = len(arrival.prompt.tokens), max(run.length, run.accepted_end)
    answer = tokens(arrival, known, max(needed - known, len(arrival.answer)))
    right = _slots(arrival.prompt, answer, group)
    if run.accepted_end == run.written_end:
        return right
    guessed = followed_by(right[run.end - 1].prefix, _drafts_in(arrival, run.work, run.end))
    rejected = (group.slot(guessed, at) for at in range(run.accepted_end, run.written_end))
    return (*right[: run.accepted_end], *(slot._replace(draft=True) for slot in rejected))


@functools.lru_cache(maxsize=64)
def _slots(prompt: Prompt, answer: tuple[int, ...], group: Group) -> tuple[Slot, ...]:
    text = followed_by(prompt, answer)
    return tuple(group.slot(text, position) for position in range(len(text.tokens)))


def _drafts_in(arrival: Arrive, work: Work, end: int) -> tuple[int, ...]:
    """Nothing has been proposed for a request that starts, so its drafts are padding."""
    if work.starts:
        return tuple(token + 1 for token in tokens(arrival, end, work.drafts))
    return drafts(arrival, end, work.drafts)
