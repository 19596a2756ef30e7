"""An adapter for `scheduler`. Put your scheduler in place of `Scheduler`.

`SchedulerLoop` plays the engine's loop and its worker, and calls the methods below.
"""

from cachelaw import Adapter
from cachelaw.adapters.scheduler_loop import SchedulerLoop, Tokens
from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_impl.scheduler import Plan, Scheduler
from cachelaw_spec import scheduler


class MyScheduler(SchedulerLoop):
    def __init__(self, config: scheduler.Config) -> None:
        """A new, idle engine. There are thousands, so load anything slow at import."""
        super().__init__(config)
        limits = SchedulerLimits(
            max_model_len=config.max_length,
            max_num_seqs=config.max_requests,
            max_num_batched_tokens=config.token_budget,
        )
        self.engine = Scheduler(
            Budget(limits, {}, {}),
            config.num_blocks,
            config.block_size,
            max_chunk=config.max_chunk or None,
            stop_tokens=[scheduler.STOP],
            whole_prompt_must_fit=config.whole_prompt_must_fit,
        )

    def add(self, arrival: scheduler.Arrive) -> bool:
        """Queue a request. The length of its answer is its limit on new tokens."""
        return self.engine.add(arrival.request, arrival.prompt.tokens, len(arrival.answer))

    def cancel(self, request: str) -> None:
        self.engine.abort(request)

    def forget(self, reset: scheduler.Reset) -> bool:
        """Reset the caches. False if that is refused."""
        return self.engine.reset()

    def schedule(self) -> tuple[Plan, scheduler.Plan] | None:
        """The engine's own plan, which comes back to `update`, and the same in our words."""
        if not self.engine.has_work:
            return None
        plan = self.engine.schedule()
        work = tuple(
            scheduler.Work(
                str(each.request),
                each.start,
                len(each.tokens),
                blocks=tuple(each.blocks),
                length=each.length,
            )
            for each in plan.work
        )
        return plan, scheduler.Plan(work, dropped=tuple(map(str, plan.dropped)))

    def update(self, plan: Plan, sampled: Tokens, drafts: Tokens) -> scheduler.Report:
        """Hand over what the worker sampled, and say what the clients are sent."""
        outputs = self.engine.update(dict(sampled.items()), {})
        return scheduler.Report(
            {str(name): output.tokens for name, output in outputs.items()},
            tuple(str(name) for name, output in outputs.items() if output.finished),
        )

    def held(self) -> tuple[int, int]:
        """The blocks, and the encoder's embeddings, that no new request could be given."""
        return self.config.num_blocks - self.engine.prefix_cache.num_free_blocks, 0


# Declare traits one at a time. A finding that one of them would excuse names it.
adapter = Adapter("scheduler", MyScheduler, traits=scheduler.Traits(), engine="mine")
