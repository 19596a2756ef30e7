"""Faults of recurrent state, block sizes and background transfers, put into our scheduler.

Each is a subclass of the scheduler, of its offloader (the connector), or of the played worker.
"""

from dataclasses import replace

from cachelaw import Adapter
from cachelaw.engines.reference.scheduler import TIERED_TRAITS, ReferenceScheduler
from cachelaw_impl.prefix import PrefixCache
from cachelaw_impl.scheduler import Scheduler
from cachelaw_impl.scheduler.offload import Offloader

_BARE = replace(TIERED_TRAITS, media=False, whole_items=False, lora=False)
GROUPS = replace(_BARE, transfers=(), slow_transfers=False, loads_fail=False)
HOST = replace(_BARE, state=False, layouts=(("full", "sliding"),), scales=())


# Recurrent state, and groups with other block sizes.


class KeysAStateInsideItsBlock(Scheduler):
    """A chunk that ends inside a block leaves a state, but not the one that the block names."""

    def _cut(self, start, end, length):
        return end

    def _enter_once(self, state, group, start, end):
        if not (group.is_state and state.tables[group.index][start] in state.checkpoints):
            PrefixCache._enter(self.prefix_cache, state, group, start, end)

    def _finalize(self, planned):
        cache = self.prefix_cache
        cache._enter = self._enter_once
        for request, _ in planned:
            state = cache._running[request.name]
            for group in (each for each in cache._groups if each.is_state):
                index, inside = divmod(request.slotted, group.block_size)
                if inside and (index + 1) * group.block_size <= len(state.tokens):
                    cache._enter(state, group, index, index + 1)
        return super()._finalize(planned)


class RunsOnInACheckpoint(Scheduler):
    """The worker is given the old block for the next entry too, so it updates a cached state."""

    def _give_slots(self, request, end):
        before, added = self._tables(request), super()._give_slots(request, end)
        return added and tuple(
            (*new[:-1], old[-1]) if group.is_state and new else new
            for group, old, new in zip(self._groups, before, added, strict=True)
        )


class TrimsTheCheckpointFromTheTable(Scheduler):
    def _tables(self, request):
        return tuple(
            (0,) * (len(table) - 1) + table[-1:] if group.is_state else table
            for group, table in zip(self._groups, super()._tables(request), strict=True)
        )


class HitsAStateOfTheSamePlan(Scheduler):
    """Attention may read what the same pass writes, but states are moved before it."""

    def schedule(self):
        self.prefix_cache._publish_at_once = True
        return super().schedule()


class HitsInsideALargerBlock(Scheduler):
    """The groups with small blocks decide, and the others get no copy of their partial block."""

    def _admit(self, *arguments):
        cache = self.prefix_cache
        cache._look_up = lambda state: self._look_further(cache, state)
        return super()._admit(*arguments)

    def _look_further(self, cache, state):
        count, rows = type(cache)._look_up(cache, state)
        if not cache._sliding or all(group.scale > 1 for group in cache._sliding):
            count += all(len(rows[each.index]) > count for each in cache._groups if each.scale == 1)
        return min(count, (len(state.tokens) - 1) // self._block_size), rows


class CountsChunksFromTheBlock(Scheduler):
    """Chunked-local attention is taken to read no further back than its own block."""

    def __init__(self, budget, blocks, size, *, windows, **options):
        local = [
            each._replace(span=size) if each.kind == "chunked-local" else each for each in windows
        ]
        super().__init__(budget, blocks, size, windows=local, **options)


class DraftsOverAState(Scheduler):
    """The state after each draft needs a block of its own."""

    def _work(self, request, end, *arguments):
        if self._checkpoint_step and request.started and end == len(request.tokens):
            request.drafts = getattr(request, "guesses", ())[
                : self._tokens_left - end + request.computed
            ]
        return super()._work(request, end, *arguments)

    def _continue(self, request):
        request.guesses = request.drafts[: max(0, request.max_length - len(request.tokens) - 1)]
        return super()._continue(request)


class SlidesPastThePlannedStep(Scheduler):
    def _finalize(self, planned):
        for request, _ in planned:
            self.prefix_cache._slide(self.prefix_cache._running[request.name])
        return super()._finalize(planned)


class FreesWhenTheLastTokenIsPlanned(Scheduler):
    def _finalize(self, planned):
        plan = super()._finalize(planned)
        for request, work in planned:
            if work.samples and len(request.tokens) + 1 == request.max_length:
                self._running.remove(request)
                self.prefix_cache.release(request.name)
                self._dropped.append(request.name)
        return plan


class SkipsTheVictimsNeighbour(Scheduler):
    """It preempts the oldest, from the list that it is walking."""

    traits = replace(GROUPS, state=False, layouts=(), scales=(), plans_in_flight=(1,))

    def _continue(self, request):
        end, encode = self._reach(request)
        request.drafts = ()
        if (blocks := self._give_slots(request, end)) is None:
            self._stop(request)
            return None
        return self._work(request, end, blocks, encode)


# What a transfer reads and writes.


class NeverWaitsForAStore(Offloader):
    def claim(self, blocks):
        loading = {
            each.block
            for job, _ in self.pending.values()
            for each in job.transfers
            if not each.to_host
        }
        super().claim(loading.intersection(blocks))


class NeverWaitsForAnAbandonedLoad(Offloader):
    def load(self, *arguments):
        number = super().load(*arguments)
        self._job_using = {block: job for block, job in self._job_using.items() if job != number}
        return number


class WaitsOnlyForNewRequests(Scheduler):
    """A block that a running request grows into may be the source of a store too."""

    traits = HOST

    def _give_slots(self, request, end):
        host, self._host = self._host, None
        blocks = super()._give_slots(request, end)
        self._host = host
        return blocks


class WaitsAfterTheForwardPass(ReferenceScheduler):
    def perform(self, plan):
        super().perform(replace(plan, wait=()))
        self.device.wait(plan.wait)


class DoesNotPinWhatItLoads(Offloader):
    def load(self, *arguments):
        number = super().load(*arguments)
        for name in self.pending[number][1]:
            self._order.unpin(name)
        del self.pending[number]
        return number


class ResetForgetsThePendingJobs(Offloader):
    def clear(self):
        self.pending = {}
        super().clear()


# What a load brings.


class RunsBeforeItsLoadLands(Scheduler):
    traits = HOST

    def _finalize(self, planned):
        for request in [each for each in self._running if each.load]:
            self._end_load(request, True)
        return super()._finalize(planned)


class TakesAnyLoadForItsOwn(Scheduler):
    """Loads may overtake each other."""

    traits = HOST

    def update(self, sampled, drafts, ended):
        if any(ended.values()):
            for request in [each for each in self._running if each.load and each.load not in ended]:
                self._end_load(request, True)
        return super().update(sampled, drafts, ended)


class CopiesBeforeTheForwardPass(ReferenceScheduler):
    def perform(self, plan):
        self.device.wait(plan.wait)
        for number, _, transfers in plan.stores:
            self.device.store(number, [(each.block, each.slot) for each in transfers])
            self.device.wait([number])
        super().perform(replace(plan, stores=()))


class SortsOnlyTheTargets(ReferenceScheduler):
    """Sorting by block makes fewer copies, if the sources are sorted along."""

    def perform(self, plan):
        def sort(job):
            pairs = zip(job.transfers, sorted(each.block for each in job.transfers), strict=True)
            return job._replace(transfers=[each._replace(block=block) for each, block in pairs])

        super().perform(replace(plan, loads=tuple(map(sort, plan.loads))))


class NamesLeaveOutTheGroup(Offloader):
    def _name(self, *arguments):
        return super()._name(*arguments)[:-1]


class NamesLeaveOutTheSalt(Offloader):
    def _name(self, request, group, index):
        return super()._name(replace(request, salt=None, text=None), group, index)


class LoadsNoState(Offloader):
    traits = _BARE

    def load(self, request, hit, end, tables):
        groups, self._groups = self._groups, [each for each in self._groups if not each.is_state]
        number = super().load(request, hit, end, [tables[each.index] for each in self._groups])
        self._groups = groups
        return number


class OutlivesAReset(Offloader):
    def clear(self):
        if not hasattr(self, "_slots"):
            super().clear()


# Loads that fail.


class IgnoresAFailedLoad(Scheduler):
    traits = HOST

    def _end_load(self, request, succeeded):
        super()._end_load(request, True)


class PublishesAFailedLoad(Scheduler):
    """The request starts again, and hits the blocks that the load has spoilt."""

    traits = HOST

    def _end_load(self, request, succeeded):
        if not succeeded:
            self.prefix_cache.finish_load(request.name)
        super()._end_load(request, succeeded)


class WaitsOnForAFailedLoad(Scheduler):
    traits = HOST

    def _end_load(self, request, succeeded):
        if succeeded:
            super()._end_load(request, succeeded)


class FailsInsteadOfComputing(ReferenceScheduler):
    def victims(self, ended):
        return [each.name for each in self.engine._running if ended.get(each.load) is False]

    def update(self, plan, sampled, drafts):
        victims = self.victims(plan)
        for name in victims:
            self.engine.abort(name)
        return replace(super().update(plan, sampled, drafts), failed=tuple(victims))


class FailsTheWholeBatch(FailsInsteadOfComputing):
    def victims(self, ended):
        return [each.name for each in self.engine._running if False in ended.values()]


# Pins.


class KeepsThePinsOfAFailedLoad(Offloader):
    def end(self, ended):
        for number in [number for number, succeeded in ended.items() if not succeeded]:
            self.pending.pop(number, None)
        super().end(ended)


class KeepsTheBlocksOfAnAbortedLoad(Scheduler):
    """It rightly delays the free, and then never comes back to it."""

    traits = HOST

    def abort(self, request):
        if (state := self._requests[request]).load:
            self._running.remove(state)
            self.prefix_cache._running.pop(request)
        super().abort(request)


STATE, UNDISTURBED = "scheduler.state-is-exact", "scheduler.transfers-are-undisturbed"
LOAD, FAILED = "scheduler.load-brings-the-prefix", "scheduler.failed-load-is-contained"
WRONG = {
    KeysAStateInsideItsBlock: (STATE, "too few tokens"),
    RunsOnInACheckpoint: (STATE, "too many tokens"),
    TrimsTheCheckpointFromTheTable: (STATE, "not there"),
    HitsAStateOfTheSamePlan: (STATE, "not there"),
    HitsInsideALargerBlock: ("scheduler.every-group-backs-the-hit", None),
    CountsChunksFromTheBlock: ("scheduler.every-group-backs-the-hit", None),
    DraftsOverAState: ("scheduler.plan-is-executable", "too few slots"),
    SlidesPastThePlannedStep: ("scheduler.used-blocks-are-held", None),
    FreesWhenTheLastTokenIsPlanned: ("scheduler.used-blocks-are-held", None),
    SkipsTheVictimsNeighbour: ("scheduler.running-requests-get-a-turn", None),
    NeverWaitsForAStore: (UNDISTURBED, "its source was overwritten"),
    NeverWaitsForAnAbandonedLoad: (UNDISTURBED, "its target was given away"),
    WaitsOnlyForNewRequests: (UNDISTURBED, "its source was overwritten"),
    WaitsAfterTheForwardPass: (UNDISTURBED, "its source was overwritten"),
    DoesNotPinWhatItLoads: (UNDISTURBED, "its source was overwritten"),
    ResetForgetsThePendingJobs: (UNDISTURBED, None),
    RunsBeforeItsLoadLands: (LOAD, "read before it lands"),
    TakesAnyLoadForItsOwn: (LOAD, "read before it lands"),
    CopiesBeforeTheForwardPass: (LOAD, "other KV"),
    SortsOnlyTheTargets: (LOAD, "other KV"),
    NamesLeaveOutTheGroup: (LOAD, "other KV"),
    LoadsNoState: (STATE, None),
    NamesLeaveOutTheSalt: ("scheduler.hit-is-computed", "differs in salt"),
    OutlivesAReset: ("scheduler.reset-is-total", None),
    IgnoresAFailedLoad: (FAILED, "its blocks are read"),
    PublishesAFailedLoad: (FAILED, "its blocks are read"),
    FailsInsteadOfComputing: (FAILED, "not recomputed"),
    FailsTheWholeBatch: (FAILED, "another request fails"),
    WaitsOnForAFailedLoad: ("scheduler.requests-finish", "stalls with transfers"),
    KeepsThePinsOfAFailedLoad: ("scheduler.pins-end", "host blocks"),
    KeepsTheBlocksOfAnAbortedLoad: ("scheduler.pins-end", "blocks"),
}


def adapter_for(fault):
    if issubclass(fault, ReferenceScheduler):
        return Adapter("scheduler", fault, traits=HOST)
    kind, traits = fault, getattr(fault, "traits", GROUPS)
    if issubclass(fault, Offloader):
        kind = type(fault.__name__, (Scheduler,), {"_offloader": fault})
        traits = getattr(fault, "traits", HOST)
    loop = type(fault.__name__, (ReferenceScheduler,), {"kind": kind})
    return Adapter("scheduler", loop, traits=traits)
