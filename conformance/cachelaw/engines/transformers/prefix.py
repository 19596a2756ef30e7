"""The `prefix` contract on transformers' `PagedAttentionCache`, called as its batch loop calls it.

Each forward pass writes and reads the cache's real tensor, by the indices that the cache gives.
"""

import inspect
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import transformers
from transformers.generation.continuous_batching.cache import PagedAttentionCache
from transformers.generation.continuous_batching.continuous_api import ContinuousBatchProcessor
from transformers.generation.continuous_batching.distributed import DistributedHelper
from transformers.generation.continuous_batching.requests import (
    FutureRequestState,
    RequestState,
    RequestStatus,
)
from transformers.generation.continuous_batching.scheduler import FIFOScheduler

from cachelaw.adapters.adapter import Adapter
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Outcome

# A block is a multiple of 128 bytes, and so a sector, the unit of the pool, is one block.
# float64 holds a stamp exactly.
_LAYERS, _HEAD_SIZE, _DTYPE, _CPU = 2, 4, torch.float64, torch.device("cpu")
_MODEL = transformers.LlamaConfig(
    vocab_size=8,
    hidden_size=_HEAD_SIZE,
    num_hidden_layers=_LAYERS,
    num_attention_heads=1,
    num_key_value_heads=1,
)
if "distributed_helper" in inspect.signature(PagedAttentionCache).parameters:  # 5.25.1
    _LAYOUT = DistributedHelper(None, None)
else:  # What each layer hands to the cache, which the engine learns from a forward pass.
    _KV = (torch.Size((1, 1, 1, _HEAD_SIZE)), _DTYPE, _CPU)
    _LAYOUT = dict.fromkeys(range(_LAYERS), (_KV, _KV))


class _Scheduled(NamedTuple):
    future: Any
    reads: list[int]
    writes: list[int]


class TransformersPrefix:
    def __init__(self, config: prefix.Config, *, asynchronous: bool) -> None:
        settings = transformers.ContinuousBatchingConfig(
            page_size=config.block_size,
            num_blocks=config.num_blocks,
            max_batch_tokens=8,
            max_memory_percent=0.5,
        )
        self.cache = PagedAttentionCache(_MODEL, settings, _CPU, _LAYOUT, _DTYPE)
        self.scheduler = FIFOScheduler(self.cache, safety_margin=0, max_requests_per_batch=1)
        [self.allocator] = self.cache.cache_allocators.values()
        self.asynchronous = asynchronous
        self.states: dict[str, Any] = {}
        self.batch: dict[str, _Scheduled] = {}

    def admit(self, operation: prefix.Admit) -> Outcome:
        name = operation.request
        self.states[name] = RequestState(name, list(operation.prompt.tokens))
        outcome = self.resume(prefix.Resume(name, operation.chunk))
        if outcome.refused:
            del self.states[name]
        return outcome

    def resume(self, operation: prefix.Resume) -> Outcome:
        name, state = operation.request, self.states[operation.request]
        state.position_offset = hit = self.cache.search_prefix_match(name, state.initial_tokens)
        if not self.schedule(state, operation.chunk):
            self.cache.free_blocks(name)  # The scheduler would let it wait, holding its hit.
            return self.outcome(refused=True)
        state.status, self.scheduler.active_requests[name] = RequestStatus.PREFILLING, state
        return self.outcome(hit_tokens=hit)

    def advance(self, operation: prefix.Advance) -> Outcome:
        granted = self.schedule(self.states[operation.request], operation.chunk)
        return self.outcome(refused=not granted)

    def extend(self, operation: prefix.Extend) -> Outcome:
        self.states[operation.request].generated_tokens += operation.tokens
        return self.advance(prefix.Advance(operation.request))

    def schedule(self, state: Any, chunk: int | None) -> bool:
        count = len(state.initial_tokens) + state.generated_len() - state.position_offset
        count = min(count, chunk or count)
        self.cache.pool.try_to_free_sectors()
        fits = partial(self.cache.can_store_request_tokens, state, count)
        if not (fits() or (self.cache.evict_cached_blocks() and fits())):
            return False
        complete = self.cache.count_new_complete_blocks(state, count)
        step = _Scheduled(FutureRequestState(state, False, complete, count), [], [])
        self.cache.extend_read_and_write_indices(
            state.request_id, state.position_offset, count, [step.reads], [step.writes]
        )
        state.position_offset += count
        self.batch[state.request_id] = step
        return True

    def commit(self, _operation: prefix.Commit) -> Outcome:
        batch, self.batch = self.batch, {}
        running = batch.keys() & self.scheduler.active_requests.keys()
        read_back = {name: self.forward(step) for name, step in batch.items() if name in running}
        # Only asynchronous batching lets a request leave while its batch is under way.
        futures = [batch[name].future for name in batch if self.asynchronous or name in running]
        processor = SimpleNamespace(
            cache=self.cache,
            scheduler=self.scheduler,
            use_async_batching=self.asynchronous,
            inputs_and_outputs=SimpleNamespace(prepare_batch_update=lambda: (futures, [], None)),
        )
        ContinuousBatchProcessor.update_batch(processor)
        return self.outcome(read_back=read_back)

    def forward(self, step: _Scheduled) -> tuple[int, ...]:
        """The keys of the last layer are the stamps. All other KV must not land on them."""
        state = step.future.state
        tokens, end = tuple(state.initial_tokens + state.generated_tokens), state.position_offset
        lengths = range(end - step.future.query_length + 1, end + 1)
        stamps = [[[prefix.stamp(prefix.Prompt(tokens[:length]))]] for length in lengths]
        keys = torch.tensor(stamps, dtype=_DTYPE).repeat(1, 1, _HEAD_SIZE)
        other, reads, writes = -keys, torch.tensor(step.reads), torch.tensor(step.writes)
        found, _ = self.allocator.update(keys, other, _LAYERS - 1, reads, writes)
        self.allocator.update(other, other, 0, reads, writes)
        return tuple(found[:, 0, 0].long().tolist())

    def release(self, operation: prefix.Release) -> Outcome:
        self.states.pop(operation.request).status = RequestStatus.FINISHED
        self.scheduler.finish_request(operation.request)
        return self.outcome()

    def abort(self, operation: prefix.Abort) -> Outcome:
        del self.states[operation.request]
        self.scheduler.set_request_cancellation(operation.request)
        self.scheduler.clear_cancelled_requests()
        return self.outcome()

    def preempt(self, operation: prefix.Preempt) -> Outcome:
        """What the engine calls a soft reset."""
        name, state = operation.request, self.states[operation.request]
        self.cache.free_blocks(name, no_cache=True)
        self.states[name] = state.create_equivalent_initial_request()
        state.status = RequestStatus.FINISHED
        self.scheduler.finish_request(name)
        return self.outcome()

    def reset(self, _operation: prefix.Reset) -> Outcome:
        self.cache.reset()
        return self.outcome()

    def outcome(self, **answer: Any) -> Outcome:
        tables = {name: tuple(table) for name, table in self.allocator.block_table.items()}
        unused = self.cache.compute_free_capacity(relative=False) / self.allocator.bytes_per_block
        free = int(unused) + len(self.allocator.ledger.cached_blocks)
        return Outcome(**answer, tables=tables, free_blocks=free)


def _try_every_call() -> None:
    """An API that changed may fail deep inside the engine. It must do so now, not as a finding."""
    cache = TransformersPrefix(prefix.Config(block_size=4, num_blocks=2), asynchronous=True)
    cache.admit(prefix.Admit("first", prefix.Prompt((0, 1, 2, 3))))
    cache.commit(prefix.Commit())
    cache.extend(prefix.Extend("first", (4,)))
    cache.preempt(prefix.Preempt("first"))
    cache.resume(prefix.Resume("first"))
    cache.commit(prefix.Commit())
    cache.release(prefix.Release("first"))
    cache.admit(prefix.Admit("aborted", prefix.Prompt((5,) * 8)))
    cache.abort(prefix.Abort("aborted"))
    cache.reset(prefix.Reset())


_try_every_call()

_DECIDES = {
    "prefix.refusal-is-harmless": "The adapter frees the hit that a waiting request would keep.",
    "prefix.idle-reset-succeeds": "The cache cannot refuse a reset, so the adapter reports none.",
}
ADAPTERS = [
    Adapter(
        "prefix",
        partial(TransformersPrefix, asynchronous=subject == "asynchronous"),
        subject=subject,
        traits=prefix.Traits(
            reads_back=True,
            block_sizes=(4, 5, 16),
            merges_duplicates=True,
            refusal_evicts=True,
            preemption_evicts=True,
            caller_guards_reset=True,
        ),
        version=transformers.__version__,
        decides=_DECIDES,
    )
    for subject in ("synchronous", "asynchronous")
]
