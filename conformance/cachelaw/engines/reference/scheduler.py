"""The `scheduler` contract on `cachelaw_impl.scheduler`."""

from importlib.metadata import version

from cachelaw.adapters.adapter import Adapter
from cachelaw.adapters.scheduler_loop import SchedulerLoop, Tokens, table_of
from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_impl.prefix import MediaItem
from cachelaw_impl.scheduler import Plan, Scheduler, Work
from cachelaw_spec import scheduler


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
            windows=[layers.span or None for layers in config.layers],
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

    def schedule(self) -> tuple[Plan, scheduler.Plan] | None:
        if not self.engine.has_work:
            return None
        plan = self.engine.schedule()
        dropped, evicted = tuple(map(str, plan.dropped)), tuple(name for name, _ in plan.evicted)
        return plan, scheduler.Plan(tuple(map(_work, plan.work)), dropped, evicted)

    def update(self, plan: Plan, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        outputs = self.engine.update(dict(sampled.items()), dict(drafts.items()))
        return scheduler.Report(
            {str(name): output.tokens for name, output in outputs.items()},
            tuple(str(name) for name, output in outputs.items() if output.finished),
        )

    def held(self) -> tuple[int, int]:
        blocks = self.config.num_blocks - self.engine.prefix_cache.num_free_blocks
        return blocks, self.engine.encoder_cache.held_embeds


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

ADAPTERS = [Adapter("scheduler", ReferenceScheduler, traits=TRAITS, version=version("cachelaw"))]
