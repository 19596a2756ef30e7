"""Schedulers that are not shaped like vLLM's: right ones, and three with a fault each."""

from collections import Counter
from dataclasses import dataclass, field

from cachelaw import Adapter
from cachelaw.adapters.scheduler_loop import SchedulerLoop
from cachelaw_spec.scheduler import STOP, Plan, Report, Traits, Work


@dataclass(eq=False)
class Request:
    name: str
    tokens: list
    limit: int
    pages: list = field(default_factory=list)
    planned: int = 0
    """The positions that have been given to a plan."""
    prefill_end: int = 0
    pages_sent: int = 0
    starts: int = 0
    plans_in_flight: int = 0
    samples_in_flight: int = 0
    ended: bool = False

    @property
    def length(self):
        return len(self.tokens) + self.samples_in_flight


class Pages:
    def __init__(self, count):
        self.free, self.holders, self.cached = list(range(count)), Counter(), {}

    def take(self, count, hit=()):
        """The hit and `count` pages more, or None."""
        spare = [page for page in self.free if page not in hit]
        if count > len(spare):
            return None
        taken, self.free = spare[:count], spare[count:]
        self.cached = {key: page for key, page in self.cached.items() if page not in taken}
        self.holders.update([*hit, *taken])
        return [*hit, *taken]

    def release(self, pages):
        for page in reversed(pages):
            self.holders[page] -= 1
            if self.holders[page] <= 0:
                self.free.append(page)


class Unmixed(SchedulerLoop):
    """A step is all prefill, or else one token for each running request."""

    traits = Traits()

    def __init__(self, config):
        super().__init__(config)
        self.pool, self.size = Pages(config.num_blocks), config.block_size
        self.requests, self.waiting, self.running, self.dropped = {}, [], [], []

    def add(self, arrival):
        tokens = list(arrival.prompt.tokens)
        request = Request(arrival.request, tokens, self.limit(len(tokens) + len(arrival.answer)))
        self.requests[request.name] = request
        self.waiting.append(request)
        return True

    def limit(self, length):
        return min(length, self.config.max_length)

    def cancel(self, request):
        self.end(self.requests[request])

    def forget(self, reset):
        if idle := len(self.pool.free) == self.config.num_blocks:
            self.pool.cached.clear()
        return idle

    def held(self):
        return self.config.num_blocks - len(self.pool.free), 0

    def schedule(self):
        if not (self.waiting or self.running or self.dropped):
            return None
        batch = self.prefill() or self.decode()
        work = tuple(self.plan(request, count) for request, count in batch)
        dropped, self.dropped = tuple(self.dropped), []
        return [(each, each.planned, each.starts) for each, _ in batch], Plan(work, dropped)

    def prefill(self):
        budget, batch = self.config.token_budget, []
        chunked = [each for each in self.running if each.planned < each.prefill_end]
        while budget and (request := chunked.pop(0) if chunked else self.admit()):
            batch.append((request, min(budget, request.prefill_end - request.planned)))
            budget -= batch[-1][1]
        return batch

    def admit(self):
        full = len(self.running) == self.config.max_requests
        if full or not self.waiting or (request := self.waiting[0]).plans_in_flight:
            return None
        hit = [self.pool.cached.get(key) for key in self.keys(request, request.length - 1)]
        hit = hit[: hit.index(None)] if None in hit else hit
        pages = self.pool.take(-(-request.length // self.size) - len(hit), hit)
        if pages is None:
            return None
        request.pages, request.pages_sent, request.starts = pages, 0, request.starts + 1
        request.planned, request.prefill_end = len(hit) * self.size, request.length
        self.running.append(self.waiting.pop(0))
        return request

    def decode(self):
        batch = []
        for request in list(self.running):
            while request in self.running and request.length > len(request.pages) * self.size:
                if page := self.pool.take(1):
                    request.pages += page
                else:
                    self.retract(self.running[-1])
            if request in self.running:
                batch.append((request, 1))
        return batch

    def retract(self, request):
        self.leave(request)
        self.release(request)
        self.waiting.insert(0, request)

    def plan(self, request, count):
        work = self.work(request, count)
        request.planned += count
        request.pages_sent = len(request.pages)
        request.plans_in_flight += 1
        request.samples_in_flight += request.planned == request.length
        return work

    def work(self, request, count):
        length = None if request.pages_sent else request.length
        pages = tuple(request.pages[request.pages_sent :])
        return Work(request.name, request.planned, count, blocks=pages, length=length)

    def update(self, plan, sampled, drafts):
        tokens, finished = {}, []
        for request, computed, starts in plan:
            request.plans_in_flight -= 1
            if request.ended:
                self.release_when_landed(request)
                continue
            if request.pages and starts == request.starts:
                self.publish(request, computed)
            if request.name in sampled:
                tokens[request.name] = sampled[request.name]
                request.tokens += sampled[request.name]
                request.samples_in_flight -= 1
                if self.is_finished(request):
                    finished.append(request.name)
                    self.end(request)
        return Report(tokens, tuple(finished))

    def is_finished(self, request):
        return request.tokens[-1] == STOP or len(request.tokens) >= request.limit

    def keys(self, request, length):
        return [tuple(request.tokens[:end]) for end in range(self.size, length + 1, self.size)]

    def publish(self, request, computed):
        for key, page in zip(self.keys(request, computed), request.pages, strict=False):
            self.pool.cached.setdefault(key, page)

    def end(self, request):
        request.ended = True
        self.leave(request)
        self.release_when_landed(request)

    def leave(self, request):
        if request in self.running:
            self.running.remove(request)
            self.drop(request)
        else:
            self.waiting.remove(request)

    def drop(self, request):
        self.dropped.append(request.name)

    def release_when_landed(self, request):
        if not request.plans_in_flight:
            self.release(request)

    def release(self, request):
        self.pool.release(request.pages)
        request.pages = []


class Bare(Unmixed):
    """It has no reset, no abort, and no limit on a request's length."""

    traits = Traits(resets=False, aborts="never", limits_length=False)
    cancel, forget = SchedulerLoop.cancel, SchedulerLoop.forget

    def limit(self, length):
        return length


class AbortsBetweenSteps(Unmixed):
    """With no plan in flight at an abort, the pages can go at once."""

    traits = Traits(aborts="between steps")

    def cancel(self, request):
        self.leave(self.requests[request])
        self.release(self.requests[request])


class StatelessWorker(Unmixed):
    """Every plan carries whole tables, and none names a dropped request."""

    def work(self, request, count):
        table = self.table(request)
        return Work(request.name, request.planned, count, 0, table, request.length, whole=True)

    def table(self, request):
        return tuple(request.pages)

    def drop(self, request):
        pass


class MergesDuplicates(StatelessWorker):
    """A running request gives up a page that the cache already has, and reads that one."""

    def publish(self, request, computed):
        for column, key in enumerate(self.keys(request, computed)):
            own = request.pages[column]
            if (cached := self.pool.cached.setdefault(key, own)) != own:
                self.repoint(request, column, *self.pool.take(0, [cached]))
                self.pool.release([own])

    def repoint(self, request, column, page):
        request.pages[column] = page


class RunsAhead(Unmixed):
    """It plans a step before it has the last one's tokens, and so computes a token too many."""

    traits = Traits(plans_in_flight=(2,))


class RunsAheadAndMerges(RunsAhead, MergesDuplicates):
    pass


class FreesPagesThatItStillNames(MergesDuplicates):
    """It frees a duplicate page, and leaves it in the table that the worker is sent."""

    def __init__(self, config):
        super().__init__(config)
        self.stale = {}

    def repoint(self, request, column, page):
        self.stale[request, request.starts, column] = request.pages[column]
        super().repoint(request, column, page)

    def table(self, request):
        places = enumerate(request.pages)
        return tuple(self.stale.get((request, request.starts, at), page) for at, page in places)


class FinishesATokenEarly(RunsAhead):
    """It counts the token that is still in flight against the request's limit."""

    def is_finished(self, request):
        return request.tokens[-1] == STOP or request.length >= request.limit


class FreesTwiceAfterAnAbort(RunsAhead):
    """An abort frees the pages of a prefill in flight, and its result frees them again."""

    def cancel(self, request):
        state = self.requests[request]
        if state.plans_in_flight and state.planned <= state.prefill_end:
            self.pool.release(state.pages)
        super().cancel(request)


RIGHT = (
    *(Unmixed, Bare, AbortsBetweenSteps, StatelessWorker),
    *(MergesDuplicates, RunsAhead, RunsAheadAndMerges),
)
FAULTY = {
    FreesPagesThatItStillNames: ("scheduler.kv-is-kept", None),
    FinishesATokenEarly: ("scheduler.answer-is-delivered", "finished early"),
    FreesTwiceAfterAnAbort: ("scheduler.everything-is-freed", "blocks"),
}
"""Each derives from its repaired twin."""


def adapter_for(kind):
    return Adapter("scheduler", kind, traits=kind.traits)
