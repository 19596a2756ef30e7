"""An adapter for `engine`. Put your whole engine in place of `StandIn`, serving the exact model.

That model is a hash in the shape of a transformer, so each request's answer is known in advance.
Here it is plain Python. `cachelaw.adapters.exact_model` has it as torch modules.
"""

from collections.abc import Hashable, Iterator

from cachelaw import Adapter
from cachelaw_impl.budget import Budget, SchedulerLimits
from cachelaw_impl.scheduler import Scheduler, Work
from cachelaw_spec import engine
from cachelaw_spec.kv import exact

LAYER = exact.Layer()


class StandIn:
    """A scheduler with a prefix cache, and a worker with paged KV memory."""

    def __init__(self, num_blocks: int, block_size: int, max_requests: int, token_budget: int):
        limits = SchedulerLimits(
            max_model_len=num_blocks * block_size,
            max_num_seqs=max_requests,
            max_num_batched_tokens=token_budget,
        )
        self.scheduler = Scheduler(Budget(limits, {}, {}), num_blocks, block_size)
        self.block_size, self.memory = block_size, [0] * (num_blocks + 1) * block_size
        self.tables: dict[Hashable, list[int]] = {}

    def step(self) -> Iterator[tuple[Hashable, tuple[int, ...], bool]]:
        """Each request that has new tokens, those tokens, and whether it has finished."""
        sampled = {work.request: (self.forward(work),) for work in self.scheduler.schedule().work}
        for request, output in self.scheduler.update(sampled, {}).items():
            yield request, output.tokens, output.finished

    def forward(self, work: Work) -> int:
        known = self.tables[work.request] if work.length is None else []
        table = self.tables[work.request] = [*known, *work.blocks]
        size = self.block_size
        slots = [block * size + offset for block in table for offset in range(size)]
        for position, token in enumerate(work.tokens, work.start):
            earlier = [self.memory[slot] for slot in slots[:position]]
            hidden = exact.embed(token, position, adapter=0, weights=0)
            self.memory[slots[position]] = own = exact.write(LAYER, hidden, earlier)
        return exact.sample(exact.attend(LAYER, [*earlier, own]))


class MyEngine:
    def __init__(self, config: engine.Config) -> None:
        """A new, idle engine. If yours is slow to build, declare the trait `prebuilt`."""
        self.engine = StandIn(
            config.num_blocks, config.block_size, config.max_requests, config.token_budget
        )

    def send(self, op: engine.Send) -> engine.Outcome:
        """Queue a request, for greedy decoding with no end-of-sequence token."""
        accepted = self.engine.scheduler.add(op.request, op.prompt.tokens, op.max_tokens)
        return engine.Outcome(refused=not accepted)

    def step(self, op: engine.Step) -> engine.Outcome:
        """One turn of the engine's loop, and what it tells the clients."""
        outputs = tuple(
            engine.Output(str(request), tokens, finished)
            for request, tokens, finished in self.engine.step()
        )
        return engine.Outcome(outputs=outputs, idle=not self.engine.scheduler.has_work)


# Declare traits one at a time: aborts, resets, cached_tokens and the others on the contract's page.
adapter = Adapter("engine", MyEngine, traits=engine.Traits(layers=(LAYER,)), engine="mine")
