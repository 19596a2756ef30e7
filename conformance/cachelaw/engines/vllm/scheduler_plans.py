"""A `SchedulerOutput` in the contract's words, as vLLM's worker would read it."""

from importlib import import_module
from typing import Any

from cachelaw.adapters.scheduler_loop import table_of
from cachelaw_spec.kv import Table
from cachelaw_spec.scheduler import Checkpoint, Config, Plan, Work


class Plans:
    def __init__(self, engine: Any, config: Config) -> None:
        self._engine, self._config = engine, config
        self.tables: dict[str, tuple[Table, ...]] = {}
        """The worker's, which only grow."""

    def translate(self, output: Any) -> Plan:
        work = [
            self._work(output, new.req_id, new.num_computed_tokens, new.block_ids, _length(new))
            for new in output.scheduled_new_reqs
        ]
        cached = output.scheduled_cached_reqs
        for index, name in enumerate(cached.req_ids):
            length = self._engine.requests[name].num_tokens if _resumes(cached, index) else None
            start, blocks = cached.num_computed_tokens[index], cached.new_block_ids[index]
            work.append(self._work(output, name, start, blocks, length))
        preempted = getattr(output, "preempted_req_ids", None) or ()
        dropped = sorted({*output.finished_req_ids, *preempted})
        evicted = sorted(output.free_encoder_mm_hashes)
        queue = self._engine.kv_cache_manager.block_pool.free_block_queue
        free = sorted(block.block_id for block in queue.get_all_free_blocks()) if work else ()
        loads = getattr(getattr(output, "ec_connector_metadata", None), "mm_datas", ())
        fetched = tuple(each.mm_hash for each in loads)
        return Plan(tuple(work), tuple(dropped), tuple(evicted), free=tuple(free), fetched=fetched)

    def _work(self, output: Any, name: str, start: int, blocks: Any, length: int | None) -> Work:
        drafts = len(output.scheduled_spec_decode_tokens.get(name, ()))
        count = output.num_scheduled_tokens[name] - drafts
        new = tuple(map(table_of, blocks or [()] * len(self._config.layers)))
        known = self.tables.get(name, ()) if length is None else ()
        self.tables[name] = tuple(a + b for a, b in zip(known, new, strict=False)) or new
        return Work(
            name,
            start,
            count,
            drafts,
            new[0],
            length,
            tuple(output.scheduled_encoder_inputs.get(name, ())),
            new[1:] if blocks else (),
            checkpoints=() if drafts else self._checkpoints(output, name, start, count),
        )

    def _checkpoints(
        self, output: Any, name: str, start: int, count: int
    ) -> tuple[Checkpoint, ...]:
        """From 0.36 the plan names them. In 0.35 the worker works them out, with this function."""
        if "mid-chunk checkpoints" not in self._config.options:
            return ()
        if hasattr(output, "mamba_prefill_checkpoints"):
            return tuple(
                Checkpoint(group, start + each[name][0], each[name][1])
                for group, each in (output.mamba_prefill_checkpoints or {}).items()
                if name in each
            )
        kernels, found = import_module("vllm.model_executor.layers.mamba.checkpoint"), []
        for group in self._config.state_groups:
            [offset], [column] = kernels.compute_mamba_prefill_checkpoints(
                [start + count],
                [count],
                hash_block_size=self._engine.hash_block_size,
                mamba_block_size=group.block_size,
                checkpoint_alignment=1,
                cache_hit_alignment_tokens=self._engine.kv_cache_config.cache_hit_alignment_tokens,
                num_hash_lookahead_tokens=self._engine.num_hash_lookahead_tokens,
            )
            if offset and (block := self.tables[name][group.number][column]):
                found.append(Checkpoint(group.number, start + offset, block))
        return tuple(found)


def _length(new: Any) -> int:
    """From 0.35, a preempted request comes back as a new one, with all its tokens."""
    return len(getattr(new, "prefill_token_ids", None) or new.prompt_token_ids)


def _resumes(cached: Any, index: int) -> bool:
    """Before that, it may come back among those that the worker knows."""
    if hasattr(cached, "resumed_req_ids"):
        return cached.req_ids[index] in cached.resumed_req_ids
    return hasattr(cached, "resumed_from_preemption") and cached.resumed_from_preemption[index]
