"""The `scheduler` contract on `cachelaw_impl.scheduler`."""

from dataclasses import astuple, replace
from importlib.metadata import version
from typing import Any

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.scheduler_loop import SchedulerLoop, Tokens, table_of
from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_impl.prefix import Layers, MediaItem
from cachelaw_impl.scheduler import Plan, Scheduler, Work
from cachelaw_spec import scheduler

Ended = dict[int, bool]
"""The jobs that ended while a plan was performed."""


class ReferenceScheduler(SchedulerLoop):
    kind = Scheduler

    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        limits = SchedulerLimits(
            max_model_len=config.max_length,
            max_num_seqs=config.max_requests,
            max_num_batched_tokens=config.token_budget,
            chunked_mm_input=not config.whole_items,
            requested_cache_size=config.requested_encoder_cache or None,
        )
        items = {"image": config.max_item_tokens} if config.max_item_tokens else {}
        self.engine = self.kind(
            Budget(limits, {"image": config.max_length}, items),
            config.num_blocks,
            config.block_size,
            max_chunk=config.max_chunk or None,
            stop_tokens=[scheduler.STOP],
            whole_prompt_must_fit=config.whole_prompt_must_fit,
            windows=[Layers(*astuple(layers)) for layers in config.layers],
            host_blocks=config.host_blocks,
            max_loras=config.max_loras or None,
        )

    def add(self, arrival: scheduler.Arrive) -> bool:
        prompt = arrival.prompt
        return self.engine.add(
            arrival.request,
            prompt.tokens,
            len(arrival.answer),
            priority=arrival.priority,
            salt=prompt.salt,
            lora=repr(prompt.lora) if prompt.lora else None,
            media=[MediaItem(item.identifier, item.offset, item.length) for item in prompt.media],
        )

    def cancel(self, request: str) -> None:
        self.engine.abort(request)

    def forget(self, reset: scheduler.Reset) -> bool:
        done = self.engine.reset(preempt=reset.preempts)
        if done and reset.encoder:
            self.engine.encoder_cache.reset()
        return done

    def schedule(self) -> tuple[Ended, scheduler.Plan] | None:
        if not self.engine.has_work:
            return None
        plan = self.engine.schedule()
        self.perform(plan)
        dropped, evicted = tuple(map(str, plan.dropped)), tuple(name for name, _ in plan.evicted)
        work, free = tuple(map(_work, plan.work)), self.engine.prefix_cache.free_blocks().tolist()
        ended: Any = dict(self.device.poll())
        return ended, scheduler.Plan(work, dropped, evicted, free=tuple(free))

    def perform(self, plan: Plan) -> None:
        """The worker's order, as `Plan` has it."""
        self.device.wait(plan.wait)
        for number, request, transfers in plan.loads:
            self.device.load(
                number, [(each.slot, each.block) for each in transfers], [str(request)]
            )
        self.device.forward()
        for number, _, transfers in plan.stores:
            self.device.store(number, [(each.block, each.slot) for each in transfers])

    def update(self, plan: Ended, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        outputs = self.engine.update(dict(sampled.items()), dict(drafts.items()), plan)
        return scheduler.Report(
            {str(name): output.tokens for name, output in outputs.items()},
            tuple(str(name) for name, output in outputs.items() if output.finished),
        )

    def held(self) -> tuple[int, int]:
        blocks = self.config.num_blocks - self.engine.prefix_cache.num_free_blocks
        return blocks, self.engine.encoder_cache.held_embeds

    def held_on_host(self) -> int:
        return self.engine.held_host_blocks


def _work(work: Work) -> scheduler.Work:
    name, count, drafts = str(work.request), len(work.tokens), len(work.drafts)
    first, *others = map(table_of, (work.blocks, *work.other_blocks))
    return scheduler.Work(
        name, work.start, count, drafts, first, work.length, (*work.encode,), (*others,)
    )


TRAITS = scheduler.Traits(
    salt=True,
    priorities=True,
    drafts=True,
    media=True,
    whole_items=True,
    sizes_encoder_cache=True,
    reset_preempts=True,
    resets_encoder=True,
    refuses_long_prompts=True,
    plans_in_flight=(1, 2, 3),
    lora=True,
    layouts=(("sliding",), ("full", "sliding"), ("sliding", "full", "sliding")),
)

TIERED_TRAITS = replace(
    TRAITS,
    layouts=(
        ("full", "state"),
        ("state",),
        ("full", "sliding"),
        ("state", "full", "sliding"),
        ("full", "chunked-local"),
    ),
    scales=((1, 2), (2, 1), (2, 3), (2, 1, 1)),
    state=True,
    transfers=("host",),
    slow_transfers=True,
    loads_fail=True,
    reuses_ids=True,
    lists_free_blocks=True,
)

ADAPTERS = [
    Adapter(
        "scheduler", ReferenceScheduler, traits=traits, subject=name, version=version("cachelaw")
    )
    for name, traits in (("default", TRAITS), ("state-and-host", TIERED_TRAITS))
]
