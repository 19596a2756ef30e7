"""The `engine` contract on transformers' `ContinuousBatchingManager`.

Its loop runs in a thread of its own. Here each step is one turn of that loop's body instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers import ContinuousBatchingConfig, GenerationConfig

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.transformers.exact_model import HEAD_SIZE, ExactForCausalLM
from cachelaw_spec import engine
from cachelaw_spec.engine import Layer, Outcome, Output

CHILD = "__child#"
"""What the engine puts between a request's id and the number of a further answer."""


class Batching:
    def __init__(self, config: engine.Config, layers: Sequence[Layer], scheduler: str) -> None:
        self.model = ExactForCausalLM(layers)
        block_bytes = 2 * 4 * HEAD_SIZE * config.block_size * len(layers)
        settings = ContinuousBatchingConfig(
            page_size=config.block_size,
            num_blocks=config.num_blocks,
            max_batch_tokens=config.token_budget,
            max_requests_per_batch=config.max_requests,
            scheduler_type=scheduler,
            cpu_offload_space=config.host_blocks * block_bytes / 2**30,
        )
        self.manager = self.model.init_continuous_batching(
            GenerationConfig(do_sample=False, eos_token_id=-1), continuous_batching_config=settings
        )
        with patch.object(torch, "empty", partial(_unpinned, torch.empty)):
            self.processor = self.manager.batch_processor = self.manager._get_batch_processor()
        self.manager.current_batch = 0
        self.told: dict[str, int] = {}
        self.answers: dict[str, int] = {}

    def send(self, send: engine.Send) -> Outcome:
        self.manager.num_return_sequences = self.answers[send.request] = send.answers
        accepted = self.manager.add_request(
            list(send.prompt.tokens),
            send.request,
            send.max_tokens,
            streaming=True,
            eos_token_id=send.stop,
        )
        return Outcome(refused=accepted is None)

    def abort(self, abort: engine.Abort) -> Outcome:
        self.manager.cancel_request(abort.request)
        for child in range(self.answers[abort.request] - 1):
            self.manager.cancel_request(f"{abort.request}{CHILD}{child}")
        return Outcome()

    def step(self, step: engine.Step) -> Outcome:
        self.manager._wake_up_loop.set()  # With nothing to run, it would sleep.
        self.manager._generation_loop_body(self.processor, bootstrapping=False)
        idle, running = not self.processor.has_pending_requests(), self.processor.scheduler
        return Outcome(
            outputs=tuple(self.outputs()),
            idle=idle,
            held={"blocks": self.held_blocks()} if idle else {},
            reads=self.model.exact.take_reads(),
            progress={name: each.current_len() for name, each in running.active_requests.items()},
        )

    def outputs(self) -> Iterator[Output]:
        """A streamed result has all the tokens so far. One that failed ends its answer too."""
        results = self.manager.output_router.output_queue
        while not results.empty():
            result = results.get()
            request, _, child = result.request_id.partition(CHILD)
            new = result.generated_tokens[self.told.get(result.request_id, 0) :]
            self.told[result.request_id] = len(result.generated_tokens)
            ended = result.is_finished() or result.error is not None
            yield Output(request, tuple(new), ended, answer=int(child) + 1 if child else 0)

    def held_blocks(self) -> int:
        cache = self.processor.cache
        allocators = cache.cache_allocators.values()
        free = cache.compute_free_capacity(relative=False) // cache.bytes_per_sector
        return int(cache.num_sectors - free - sum(len(x.ledger.cached_blocks) for x in allocators))


def _unpinned(empty: Any, *shape: Any, pin_memory: bool = False, **options: Any) -> Any:
    """Host memory cannot be pinned where there is no accelerator."""
    return empty(*shape, **options)


TRAITS = engine.Traits(
    layers=(Layer(), Layer()), aborts=True, stops=True, counts_memory=True, block_sizes=(4, 5)
)


def _adapter(subject: str, scheduler: str = "fifo", **changes: Any) -> Adapter:
    traits = replace(TRAITS, **changes)
    build = partial(Batching, layers=traits.layers, scheduler=scheduler)
    return Adapter(
        "engine", build, traits=traits, subject=subject, version=transformers.__version__
    )


ADAPTERS = [
    _adapter("fifo", several_answers=True),
    _adapter("prefill-first", "prefill_first", host_tier=True),
    _adapter("window", layers=(Layer(), Layer("sliding", 6)), several_answers=True, host_tier=True),
]
