"""The `engine` contract on our scheduler, prefix cache, KV pool and host tier, as one engine."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.devices import asked_device
from cachelaw.engines.reference_torch.worker import Sampled, Worker
from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_impl.prefix import Layers, MediaItem
from cachelaw_impl.scheduler import Scheduler
from cachelaw_spec import engine
from cachelaw_spec.engine import Layer, Outcome, Output
from cachelaw_spec.kv import exact, followed_by

TRAITS = engine.Traits(
    layers=(Layer(), Layer()),
    aborts=True,
    resets=True,
    changes_weights=True,
    reset_preempts=True,
    several_answers=True,
    priorities=True,
    stops=True,
    salt=True,
    lora=True,
    media=True,
    whole_items=True,
    overlaps=True,
    drafts=True,
    cached_tokens=True,
    reuses=True,
    counts_memory=True,
)


@dataclass
class Client:
    """What the front end keeps for one answer. To the scheduler, each is a request."""

    send: engine.Send
    answer: int
    tokens: list[int] = field(default_factory=list)
    hit: int | None = None


class ReferenceEngine:
    make_scheduler, make_worker = Scheduler, Worker

    def __init__(self, config: engine.Config, layers: Sequence[Layer] = TRAITS.layers) -> None:
        self.config, self.worker = config, self.make_worker(config, layers, asked_device())
        limits = SchedulerLimits(
            max_model_len=config.max_length,
            max_num_seqs=config.max_requests,
            max_num_batched_tokens=config.token_budget,
            chunked_mm_input=not config.whole_items,
        )
        items = {"image": config.max_item_tokens} if config.max_item_tokens else {}
        self.scheduler = self.make_scheduler(
            Budget(limits, {"image": config.max_length}, items),
            self.worker.num_blocks,
            config.block_size,
            max_chunk=config.max_chunk or None,
            whole_prompt_must_fit=config.whole_prompt_must_fit,
            windows=[Layers(layer.kind, layer.span) for layer in self.worker.groups],
            host_blocks=config.host_blocks,
        )
        self.clients: dict[Hashable, Client] = {}
        self.paths: dict[str, str] = {}  # Of the loaded adapters, by name.
        self.in_flight: deque[tuple[Sampled, dict[int, bool]]] = deque()
        self.holds_copies = False
        self.computed: dict[Hashable, int] = {}

    def send(self, send: engine.Send) -> Outcome:
        prompt = send.prompt
        media = [MediaItem(item.identifier, item.offset, item.length) for item in prompt.media]
        for answer in range(send.answers):
            key = (send.request, answer)
            if not self.scheduler.add(
                key,
                prompt.tokens,
                send.max_tokens,
                priority=send.priority,
                salt=prompt.salt,
                lora=self.paths[prompt.lora.name] if prompt.lora else None,
                media=media,
            ):
                return Outcome(refused=True)
            self.clients[key], self.worker.media[key] = Client(send, answer), media
        return Outcome()

    def abort(self, abort: engine.Abort) -> Outcome:
        for key, client in [*self.clients.items()]:
            if client.send.request == abort.request:
                self.scheduler.abort(key)
                del self.clients[key]
        return Outcome()

    def reset(self, reset: engine.Reset) -> Outcome:
        return Outcome(refused=not self.scheduler.reset(preempt=reset.preempts))

    def change_weights(self, change: engine.ChangeWeights) -> Outcome:
        outcome = self.reset(engine.Reset(change.preempts))
        if not outcome.refused:
            self.scheduler.encoder_cache.reset()
            self.worker.model.weights = change.version
        return outcome

    def load_adapter(self, load: engine.LoadAdapter) -> Outcome:
        self.paths[load.lora.name] = load.lora.path
        return Outcome()

    def unload_adapter(self, unload: engine.UnloadAdapter) -> Outcome:
        del self.paths[unload.lora.name]
        return Outcome()

    def step(self, step: engine.Step) -> Outcome:
        """With `overlaps`, the results of a plan are taken only after the next has been made."""
        self.holds_copies = step.holds_copies
        if planned := self.scheduler.has_work:
            self.run_a_plan()
        if not self.in_flight:
            blocks = self.worker.num_blocks - self.scheduler.prefix_cache.num_free_blocks
            held = {"blocks": blocks, "embeddings": self.scheduler.encoder_cache.held_embeds}
            held |= (
                {"host blocks": self.scheduler.held_host_blocks} if self.config.host_blocks else {}
            )
            return Outcome(idle=True, held=held)
        waits = planned and self.config.overlaps and len(self.in_flight) == 1
        outputs = () if waits else tuple(self.deliver(*self.in_flight.popleft()))
        running = [(key, each) for key, each in self.clients.items() if key in self.computed]
        progress = {client.send.request: self.computed[key] for key, client in running}
        return Outcome(outputs=outputs, reads=self.worker.model.take_reads(), progress=progress)

    def run_a_plan(self) -> None:
        plan = self.scheduler.schedule()
        for key in plan.dropped:
            del self.computed[key]
        for work in plan.work:
            self.computed[work.request] = work.start + len(work.tokens)
            if self.clients[work.request].hit is None:
                self.clients[work.request].hit = work.start
        ended = self.worker.finish(plan.wait)
        self.worker.start(plan.loads)
        sampled = self.worker.perform(plan)
        self.worker.start(plan.stores)
        ended |= self.worker.finish(() if self.holds_copies else self.worker.jobs)
        self.in_flight.append((sampled, ended))

    def deliver(self, sampled: Sampled, ended: dict[int, bool]) -> Iterator[Output]:
        drafts = {key: self.propose(key, sampled[key]) for key in sampled.keys() & self.clients}
        for key, (tokens, finished) in self.scheduler.update(sampled, drafts, ended).items():
            client = self.clients[key]
            if client.send.stop in tokens:
                if not finished:
                    self.scheduler.abort(key)
                tokens, finished = tokens[: tokens.index(client.send.stop) + 1], True
            client.tokens += tokens
            if finished:
                del self.clients[key]
            yield Output(client.send.request, tokens, finished, client.hit, client.answer)

    def propose(self, key: Hashable, sampled: tuple[int, ...]) -> list[int]:
        """The draft model is the exact model itself, but for a third of the tokens."""
        if not self.config.max_drafts:
            return []
        client, model = self.clients[key], self.worker.model
        text = followed_by(client.send.prompt, (*client.tokens, *sampled))
        guesses = exact.answer(model.layers, text, self.config.max_drafts, model.weights)
        return [token if token % 3 else exact.TEXT[0] for token in guesses]


def _adapter(subject: str, traits: engine.Traits) -> Adapter:
    build = partial(ReferenceEngine, layers=traits.layers)
    return Adapter("engine", build, traits=traits, subject=subject, version=version("cachelaw"))


_HYBRID = (Layer(), Layer("state"), Layer("chunked-local", 4), Layer())
ADAPTERS = [
    _adapter("full", TRAITS),
    _adapter("window", replace(TRAITS, layers=(Layer(), Layer("sliding", 3)) * 2)),
    _adapter("host", replace(TRAITS, host_tier=True)),
    _adapter("state", replace(TRAITS, layers=_HYBRID, host_tier=True, drafts=False)),
]
