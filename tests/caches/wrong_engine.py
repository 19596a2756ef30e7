"""Whole engines that are wrong on purpose. Each is one of two right ones with one fault."""

from dataclasses import replace
from functools import partial

import torch

from cachelaw import Adapter
from cachelaw.adapters.exact_model import ExactModel, Row, StateRow
from cachelaw.engines.reference_torch.engine import ReferenceEngine
from cachelaw.engines.reference_torch.worker import Worker
from cachelaw_impl.scheduler import Scheduler
from cachelaw_spec.engine import CONTRACT, Layer, Outcome, Output, Traits

WRONG = {}
PLAIN = Traits(layers=(Layer(),), priorities=True, cached_tokens=True, counts_memory=True)


def breaks(law, cause, profile=None, **traits):
    def register(kind):
        kind.traits, kind.profile = replace(getattr(kind, "base", PLAIN), **traits), profile
        WRONG[kind] = (f"engine.{law}", cause)
        return kind

    return register


def adapter_for(kind):
    return Adapter("engine", kind, traits=kind.traits, profile=kind.profile)


class Faulty(ReferenceEngine):
    def __init__(self, config):
        super().__init__(config, self.traits.layers)


class LeavesOut(Faulty):
    def __init__(self, config):
        super().__init__(config)
        cache = self.scheduler.prefix_cache

        class Forgetful:
            __getattr__ = partial(getattr, cache)

            def admit(_, *arguments, **options):
                return cache.admit(*arguments, **options | self.left_out)

        self.scheduler.prefix_cache = Forgetful()


@breaks("answer-is-exact", "KV of other lora", lora=True, cached_tokens=False)
class SharesAcrossAdapters(LeavesOut):
    """The key of a block leaves out the LoRA adapter."""

    left_out = {"lora": None}  # noqa: RUF012


@breaks("answer-is-exact", "KV of other media", media=True, cached_tokens=False)
class SharesAcrossImages(LeavesOut):
    """The key of a block leaves out the images."""

    left_out = {"media": ()}  # noqa: RUF012


@breaks("hit-is-earned", "differs in salt", salt=True)
class SharesAcrossSalts(LeavesOut):
    """The key of a block leaves out the salt."""

    left_out = {"salt": None}  # noqa: RUF012


@breaks("answer-is-exact", "computed from another adapter", lora=True)
class KeepsAnUnloadedAdapter(Faulty):
    """A name goes on standing for the first weights that were loaded under it."""

    def load_adapter(self, load):
        self.paths.setdefault(load.lora.name, load.lora.path)
        return Outcome()

    def unload_adapter(self, unload):
        return Outcome()

    def send(self, send):
        if lora := send.prompt.lora:  # Only the worker is misled, so the hit is honest.
            send = replace(send, prompt=replace(send.prompt, salt=lora.path))
        return super().send(send)


@breaks("answer-is-exact", "KV of other weights", changes_weights=True, cached_tokens=False)
class KeepsOldKV(Faulty):
    """It changes the weights and keeps its cache."""

    def reset(self, reset):
        return Outcome(refused=bool(self.clients))


@breaks(
    "answer-is-exact",
    "computed from another version of the weights",
    changes_weights=True,
    media=True,
)
class KeepsOldEmbeddings(Faulty):
    """It changes the weights and forgets its KV, but keeps its encoder's outputs."""

    def change_weights(self, change):
        if not (outcome := self.reset(change)).refused:
            self.worker.model.weights = change.version
        return outcome


@breaks("hit-is-earned", "from before a reset", resets=True)
class OnlySaysThatItResets(KeepsOldKV):
    """A reset reports success and forgets nothing."""


@breaks("hit-is-earned", "nobody sent those tokens")
class CountsItsOwnBlocksAsCached(Faulty):
    """It reports how far a request had got before its last chunk as its hit."""

    def run_a_plan(self):
        for client in self.clients.values():
            client.hit = client.hit if client.tokens else None
        super().run_a_plan()


@breaks("repeat-is-reused", "no hit", reuses=True)
class ForgetsWhenIdle(Faulty):
    """It empties its cache whenever it has nothing to do."""

    def step(self, step):
        if (outcome := super().step(step)).idle:
            self.scheduler.reset()
        return outcome


@breaks("answer-is-exact", "KV never computed")
class SkipsAChunk(Faulty):
    """A plan that preempts a request loses the chunks of the others, whose blocks are published."""

    class make_worker(Worker):
        def perform(self, plan):
            self.update(plan)
            kept = tuple(work for work in plan.work if work.samples or not plan.dropped)
            return super().perform(replace(plan, work=kept))

        def update(self, plan):
            self.updated = not getattr(self, "updated", False)
            if self.updated:
                super().update(plan)


@breaks("answer-is-exact", "KV lost or misplaced")
class ClearsFreedBlocks(Faulty):
    """The worker zeroes the last block of a request that leaves, though it stays cached."""

    class make_worker(Worker):
        def update(self, plan):
            for name in plan.dropped:
                table = self.tables[0].step([name], [0], [1]).tables[0]
                for half in self.pool.layer(0):
                    half[table[-1]] = 0
            super().update(plan)


@breaks("answer-is-exact", "new KV is not read back")
class WritesToTheNextSlot(Faulty):
    """In a batch of three, the slot mapping is shifted by one token."""

    class make_worker(Worker):
        def forward(self, batch, groups):
            shifted = [
                each._replace(slots=each.slots.roll(int(len(batch) == 3))) for each in groups
            ]
            return super().forward(batch, shifted)


@breaks("answer-is-exact", "computed from another position")
class CountsPositionsFromTheHit(Faulty):
    """The first chunk of a lone request is numbered from 0, wherever it starts."""

    class make_worker(Worker):
        def forward(self, batch, groups):
            shift = batch[0].start if len(batch) == 1 and batch[0].length else 0
            return super().forward(
                batch, [x._replace(positions=x.positions - shift) for x in groups]
            )


@breaks("answer-is-exact", "computed from another image", media=True)
class RestartsASplitImage(Faulty):
    """A chunk that begins inside an image gets that image's first embeddings."""

    class make_worker(Worker):
        def symbols(self, work):
            symbols = super().symbols(work)
            for item in self.media[work.request]:
                if item.offset < work.start < item.offset + item.length:
                    symbols[0] = self.encoded[item.identifier, item.length][0]
            return symbols


@breaks("answer-is-exact", "sliding KV lost or misplaced", layers=(Layer(), Layer("sliding", 3)))
class FreesInsideTheWindow(Faulty):
    """The scheduler takes the window to be one position shorter than the model's."""

    @staticmethod
    def make_scheduler(*arguments, windows, **options):
        return Scheduler(*arguments, windows=[None, windows[1].span - 1], **options)


@breaks("answer-is-exact", "KV lost or misplaced", host_tier=True)
class DoesNotWaitForAStore(Faulty):
    """The worker reuses a block while its copy to the host is still to be made."""

    class make_worker(Worker):
        def finish(self, numbers):
            return super().finish(numbers) if numbers is self.jobs else {}


@breaks("answer-is-exact", "not the model's token", drafts=True)
class AcceptsEveryDraft(Faulty):
    """It passes on drafts that the model has not confirmed."""

    class make_worker(Worker):
        def perform(self, plan):
            sampled, drafts = super().perform(plan), {x.request: x.drafts for x in plan.work}
            return {name: (*drafts[name], own[-1]) for name, own in sampled.items()}


@breaks("answer-is-delivered", "too long", stops=True)
class IgnoresTheStop(Faulty):
    """It goes on after a stop token."""

    def send(self, send):
        return super().send(replace(send, stop=None))


@breaks("answer-is-delivered", "finished early")
class CountsThePromptsLastToken(Faulty):
    """It ends a long answer one token early."""

    def send(self, send):
        return super().send(replace(send, max_tokens=send.max_tokens - (send.max_tokens > 2)))


@breaks("answer-is-delivered", "after its finish", several_answers=True)
class SendsAllAnswersAsTheFirst(Faulty):
    """It does not say which of several answers a token belongs to."""

    def send(self, send):
        return super().send(replace(send, max_tokens=1) if send.answers > 1 else send)

    def deliver(self, *results):
        for output in super().deliver(*results):
            yield replace(output, answer=0)


@breaks("requests-finish", "idle too soon")
class LosesAPreemptedRequest(Faulty):
    """A request that is preempted is never started again."""

    def run_a_plan(self):
        running = {*self.computed}
        super().run_a_plan()
        for key in running - self.computed.keys() & self.clients.keys():
            self.scheduler.abort(key)
            del self.clients[key]


@breaks("requests-finish", "refuses what fits")
class RefusesAFullPool(Faulty):
    """It refuses a request that would use the pool's last slot."""

    def send(self, send):
        fills = len(send.prompt.tokens) + send.max_tokens == self.config.max_length
        return Outcome(refused=True) if fills else super().send(send)


@breaks("everything-is-freed", "blocks", aborts=True)
class LeaksOnAbort(Faulty):
    """An abort leaves one block held."""

    def abort(self, abort):
        outcome = super().abort(abort)
        self.scheduler.prefix_cache.admit(abort, [1])
        return outcome


@breaks("calls-succeed", "abort raised KeyError", aborts=True)
class AbortsOnlyWhatRuns(Faulty):
    """It raises when a request is aborted before it has started."""

    def abort(self, abort):
        self.computed[abort.request, 0]
        return super().abort(abort)


@breaks("follows-profile", "another choice", profile="unbounded")
class ClaimsToHaveNoLimits(Faulty):
    """It is right, but claims the profile in which every request gets a token in every step."""

    base = CONTRACT.profiles["unbounded"].traits


class Hybrid:
    """Right. It has every kind of layer, and serves one request at a time from the last one's KV.

    State 0 is the running one, and state `n` the checkpoint after `n` blocks.
    """

    traits = base = Traits(
        layers=(Layer(), Layer("state"), Layer("chunked-local", 4), Layer("sliding", 3), Layer()),
        cached_tokens=True,
        reuses=True,
    )
    profile = None

    def __init__(self, config):
        self.size, self.chunk = config.block_size, config.token_budget
        self.model, self.table = ExactModel(self.traits.layers), range(config.max_length)
        self.kv = torch.full((5, config.max_length, 1), torch.nan)
        self.states = torch.zeros(config.num_blocks + 1, 2)
        self.queue, self.computed, self.text = [], [], None

    def send(self, send):
        self.queue.append(send)
        return Outcome()

    def start(self):
        self.text = list(self.queue[0].prompt.tokens)
        hits = range(0, len(self.text), self.size)
        self.hit = max(hit for hit in hits if self.computed[:hit] == self.text[:hit])
        del self.computed[self.hit :]
        self.restore(self.hit // self.size)

    def restore(self, checkpoint):
        self.states[0] = self.states[checkpoint] if checkpoint else 0

    def checkpoints(self, start, count):
        ends = range(start + 1, start + count + 1)
        return {end - start: end // self.size for end in ends if end % self.size == 0}

    def step(self, step):
        if not self.queue:
            return Outcome(idle=True)
        if self.text is None:
            self.start()
        start, send, outputs = len(self.computed), self.queue[0], ()
        chunk = self.text[start : start + self.chunk]
        hidden = self.model.embed(chunk, range(start, start + len(chunk)))
        for number, layer in enumerate(self.model.layers):
            if layer.kind == "state":
                row = StateRow(start, len(chunk), 0, 0, self.checkpoints(start, len(chunk)))
                hidden = self.model.recur(number, hidden, self.states, [row])
            else:
                row = Row(start, len(chunk), self.table)
                hidden = self.model.attend(number, hidden, self.kv[number], [row])
        self.computed += chunk
        if self.computed == self.text:
            self.text.append(int(self.model.logits(hidden)[-1].argmax()))
            finished = len(self.text) == len(send.prompt.tokens) + send.max_tokens
            outputs = (Output(send.request, (self.text[-1],), finished, self.hit),)
            if finished:
                self.text, self.queue = None, self.queue[1:]
        return Outcome(outputs=outputs, reads=self.model.take_reads())


@breaks("answer-is-exact", "state not cleared")
class KeepsTheLastState(Hybrid):
    """A request without a hit starts from the state that the last one left."""

    def restore(self, checkpoint):
        self.states[0] = self.states[checkpoint]


@breaks("answer-is-exact", "state lost or misplaced")
class CheckpointsAtTheChunksEnd(Hybrid):
    """The checkpoint of a block is the state after the whole chunk."""

    def checkpoints(self, start, count):
        last = max(super().checkpoints(start, count).items(), default=None)
        earlier = {n: slot for n, slot in super().checkpoints(start, count).items() if n != last[0]}
        return earlier | {count: last[1]} if last else {}


@breaks("answer-is-exact", "state lost or misplaced")
class RestoresHalfAState(Hybrid):
    """A hit restores only one of the two parts of a state."""

    def restore(self, checkpoint):
        if checkpoint:
            self.states[0, 0] = self.states[checkpoint, 0]
        else:
            super().restore(checkpoint)
