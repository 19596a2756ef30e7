"""Schedulers with one fault each, put into ours."""

from dataclasses import replace
from operator import add

from cachelaw import Adapter
from cachelaw.engines.reference.scheduler import TRAITS, ReferenceScheduler
from cachelaw_impl.scheduler import Scheduler
from cachelaw_spec.scheduler import CONTRACT


class WithdrawsPublishedWork(Scheduler):
    """Serves in the order of admission, so that a victim may already be in the plan."""

    def schedule(self):
        self.prefix_cache._publish_at_once = True
        self._tokens_left = self._limits.max_num_batched_tokens
        self._embeds_left = self._budget.compute_budget
        planned, before = [], self._running[:]
        self._running.sort(key=lambda request: request.rank)
        for request in sorted(before, key=lambda request: request.rank[1]):
            ready = self._tokens_left and request in self._running and not request.sampling
            if ready and (work := self._continue(request)):
                planned.append((request, work))
        for request, _ in planned:
            request.sampling &= request in self._running
        planned = [each for each in planned if each[0] in self._running]
        if len(self._running) == len(before):
            planned += self._start_waiting()
        return self._finalize(planned)


class IgnoresSalts(Scheduler):
    def add(self, *arguments, salt, **options):
        return super().add(*arguments, **options)


class PublishesTheLastSample(Scheduler):
    """A token that has been sampled has no KV yet."""

    def abort(self, request):
        state = self._requests[request]
        if state in self._running and (decoded := state.tokens[state.told :]):
            self.prefix_cache.extend(request, decoded)
            self.prefix_cache.commit()
        super().abort(request)


class SkipsATokenAfterAChunk(Scheduler):
    def _continue(self, request):
        if request.computed + 2 < len(request.tokens) and not request.media:
            request.computed += 1
        return super()._continue(request)


class SendsTheWrongBlock(Scheduler):
    def _continue(self, request):
        work = super()._continue(request)
        return work and replace(work, blocks=(1,) * len(work.blocks))


class WithholdsNewBlocks(Scheduler):
    def _continue(self, request):
        work = super()._continue(request)
        return work and replace(work, blocks=())


class ResumesWithoutSayingSo(Scheduler):
    def _start(self, request):
        work, resumes = super()._start(request), hasattr(request, "started")
        if work:
            request.started = True
        return work and replace(work, length=None if resumes else work.length)


class CountsEveryDraftAsAccepted(Scheduler):
    def _continue(self, request):
        work = super()._continue(request)
        if work:
            work = replace(work, start=work.start + getattr(request, "excess", 0))
        return work

    def _append(self, request, sampled):
        request.excess = len(request.drafts) + 1 - len(sampled)
        return super()._append(request, sampled)


class ResetOnlyPreempts(Scheduler):
    def reset(self, *, preempt=False):
        self.prefix_cache.reset = lambda: not self._running
        return super().reset(preempt=preempt)


class KeepsAnItemThatWasNeverEncoded(Scheduler):
    """A request that finds no room for its KV leaves its encoder allocations behind."""

    def _release_items(self, request):
        self.encoder_cache._uncomputed.clear()
        super()._release_items(request)


class SplitsItems(Scheduler):
    def schedule(self):
        self._limits = replace(self._limits, chunked_mm_input=True)
        return super().schedule()


class DraftsAreFree(Scheduler):
    def _work(self, request, *arguments):
        self._tokens_left += len(request.drafts)
        return super()._work(request, *arguments)


class StartsOneTooMany(Scheduler):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._limits = replace(
            self._limits, max_num_seqs=self._limits.max_num_seqs + 1, strict=False
        )


class EncodesWithoutABudget(Scheduler):
    def _reach(self, request):
        self._embeds_left = 1000
        return super()._reach(request)


class HidesEvictions(Scheduler):
    def schedule(self):
        return replace(super().schedule(), evicted=())


class RunsPastAStop(Scheduler):
    def _append(self, request, sampled):
        self._stop_tokens = frozenset()
        return super()._append(request, sampled)


class DeliversOnlyTheLastToken(Scheduler):
    def _append(self, request, sampled):
        output = super()._append(request, sampled)
        return output._replace(tokens=output.tokens[-1:])


class NeverReleasesAnAbortedItem(Scheduler):
    def _release_items(self, request):
        if request.name in self._requests:
            super()._release_items(request)


class NeverTellsTheWorkerToForget(Scheduler):
    def schedule(self):
        return replace(super().schedule(), dropped=())


class NeverPreempts(Scheduler):
    def _continue(self, request):
        self._stop, stop = self._give_up, self._stop
        try:
            return super()._continue(request)
        except MemoryError:
            return None
        finally:
            self._stop = stop

    def _give_up(self, _victim):
        raise MemoryError


class StartsOverInEveryStep(Scheduler):
    def schedule(self):
        self.reset(preempt=True)
        return super().schedule()


class RefusesWhileBusy(Scheduler):
    def add(self, *arguments, **options):
        return len(self._requests) < 3 and super().add(*arguments, **options)


class CannotAbortAWaitingRequest(Scheduler):
    def abort(self, request):
        self._stop(self._requests.pop(request))


class IgnoresAdaptersInKeys(Scheduler):
    def _admit(self, request, *arguments):
        lora, request.lora = request.lora, None
        admitted = super()._admit(request, *arguments)
        request.lora = lora
        return admitted


class CountsOnlyOneRunningAdapter(Scheduler):
    def _has_room_for(self, lora):
        return len({lora, *(each.lora for each in self._running[:1])} - {None}) <= (
            self._max_loras or 1
        )


class AWindowIsTooShort(Scheduler):
    def __init__(self, *arguments, windows, **options):
        shorter = [max(2, each.span - 1) if each.span else None for each in windows]
        super().__init__(*arguments, windows=shorter, **options)


class SlidesBeforeTheStep(Scheduler):
    """Asks for slots twice, so that a window gives up blocks which this very step reads."""

    def _give_slots(self, request, end):
        if request.told < len(request.tokens) or end < request.slotted + 2:
            return super()._give_slots(request, end)
        first = super()._give_slots(request, end - 1)
        second = first and super()._give_slots(request, end)
        if first and not second:
            raise MemoryError  # Another fault, which no test looks for.
        return second and tuple(map(add, first, second))


class SendsOnlyTheFirstGroupsBlocks(Scheduler):
    def _continue(self, request):
        work = super()._continue(request)
        return work and replace(work, other_blocks=())


class ServesRunningRequestsFirst(Scheduler):
    """Right, but not what the profile that it claims would do."""

    profile = "best-first"
    traits = CONTRACT.profiles[profile].traits


WRONG = {
    WithdrawsPublishedWork: ("scheduler.hit-is-computed", "never computed there"),
    IgnoresSalts: ("scheduler.hit-is-computed", "differs in salt"),
    PublishesTheLastSample: ("scheduler.hit-is-computed", "never computed there"),
    CountsEveryDraftAsAccepted: ("scheduler.rejected-drafts-are-rewritten", "not rolled back"),
    SkipsATokenAfterAChunk: ("scheduler.kv-is-kept", "skipped or overwritten"),
    SendsTheWrongBlock: ("scheduler.kv-is-kept", "skipped or overwritten"),
    WithholdsNewBlocks: ("scheduler.plan-is-executable", "too few slots"),
    ResumesWithoutSayingSo: (
        "scheduler.plan-is-executable",
        "the worker does not know the request",
    ),
    IgnoresAdaptersInKeys: ("scheduler.hit-is-computed", "differs in lora"),
    CountsOnlyOneRunningAdapter: ("scheduler.lora-budget-holds", None),
    AWindowIsTooShort: ("scheduler.every-group-backs-the-hit", None),
    SlidesBeforeTheStep: ("scheduler.kv-is-kept", "skipped or overwritten"),
    SendsOnlyTheFirstGroupsBlocks: ("scheduler.plan-is-executable", "too few slots"),
    ResetOnlyPreempts: ("scheduler.reset-is-total", None),
    KeepsAnItemThatWasNeverEncoded: ("scheduler.encoder-output-is-resident", None),
    SplitsItems: ("scheduler.items-stay-whole", None),
    DraftsAreFree: ("scheduler.token-budget-holds", "too many tokens"),
    StartsOneTooMany: ("scheduler.token-budget-holds", "too many requests"),
    EncodesWithoutABudget: ("scheduler.encoder-budget-holds", "too much encoded"),
    HidesEvictions: ("scheduler.encoder-budget-holds", "too much kept"),
    RunsPastAStop: ("scheduler.answer-is-delivered", "not ended"),
    DeliversOnlyTheLastToken: ("scheduler.answer-is-delivered", "wrong tokens"),
    NeverReleasesAnAbortedItem: ("scheduler.everything-is-freed", "embeddings"),
    NeverTellsTheWorkerToForget: ("scheduler.everything-is-freed", "requests in the worker"),
    NeverPreempts: ("scheduler.requests-finish", "stalls"),
    StartsOverInEveryStep: ("scheduler.requests-finish", "spins"),
    RefusesWhileBusy: ("scheduler.requests-finish", "refuses what fits"),
    CannotAbortAWaitingRequest: ("scheduler.calls-succeed", "abort raised ValueError"),
    ServesRunningRequestsFirst: ("scheduler.follows-profile", None),
}


def adapter_for(kind):
    loop = type(kind.__name__, (ReferenceScheduler,), {"kind": kind})
    traits, profile = getattr(kind, "traits", TRAITS), getattr(kind, "profile", None)
    return Adapter("scheduler", loop, traits=traits, profile=profile)
