"""The `prefix` contract on lmdeploy's paging `Scheduler`, called as its `InputsMaker` calls it.

lmdeploy decodes one token a step, and asks for the next step's slot before it has this step's
token. If that is refused, it preempts the sequence and drops the token, to sample it again later.
So a sequence may be behind the caller's text, and then catches up one token at a time.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import lmdeploy
import numpy as np
from lmdeploy.pytorch.config import CacheConfig, SchedulerConfig
from lmdeploy.pytorch.long_context import get_long_context_chunk_limit, plan_long_context_chunk
from lmdeploy.pytorch.messages import MessageStatus, SequenceMeta, UpdateTokenMode
from lmdeploy.pytorch.multimodal.data_type import MultiModalData
from lmdeploy.pytorch.paging import Scheduler
from lmdeploy.pytorch.strategies.ar.sequence import ARSequenceStrategy

from cachelaw.adapters.adapter import Adapter
from cachelaw_spec import prefix
from cachelaw_spec.prefix import Layers, Outcome

PREALLOCATED = 2
"""The engine's `prefill_interval`: the slots that an allocation takes beyond its tokens."""
FIRST_STATE = 1_000_000
"""State slots are numbered from 0 like blocks, and are reported from here."""


class LmdeployPrefix:
    def __init__(self, config: prefix.Config) -> None:
        self.config, batches = config, 1024
        self.cache_config = CacheConfig(
            max_batches=batches,
            block_size=config.block_size,
            num_cpu_blocks=0,
            num_gpu_blocks=config.num_blocks + 1,
            num_reserved_gpu_blocks=1,
            enable_prefix_caching=True,
            states_shapes=[((1,), None)] * len(config.state_groups),
            num_state_caches=config.state_slots + 1,
            prefix_cache_decode_state_interval=config.block_size,
        )
        limits = SchedulerConfig(batches, config.pool_tokens, prefill_interval=PREALLOCATED)
        meta = SequenceMeta(config.block_size, strategy=ARSequenceStrategy())
        self.scheduler = Scheduler(limits, self.cache_config, meta)
        self.checkpoints = self.scheduler.state_checkpoints
        self.sequences: dict[str, Any] = {}
        self.texts: dict[str, tuple[int, ...]] = {}
        self.chunks: dict[str, tuple[int, int]] = {}
        """Where the latest chunk of each running sequence starts and ends."""
        self.batch: dict[str, Literal["prefill", "decode"]] = {}
        self.sessions = 0

    def admit(self, operation: prefix.Admit) -> Outcome:
        name, prompt = operation.request, operation.prompt
        self.sessions += 1
        images = [MultiModalData(m.identifier, m.offset, m.offset + m.length) for m in prompt.media]
        self.sequences[name] = self.scheduler.add_session(self.sessions).add_sequence(
            np.array(prompt.tokens),
            adapter_name=prompt.lora and repr((prompt.lora.name, prompt.lora.path)),
            multimodals={"image": images} if images else None,
        )
        self.texts[name] = prompt.tokens
        outcome = self.start(name, operation.chunk)
        if outcome.refused:
            self.release(prefix.Abort(name))
        return outcome

    def resume(self, operation: prefix.Resume) -> Outcome:
        self.sequences[operation.request].activate()
        return self.start(operation.request, operation.chunk)

    def start(self, name: str, chunk: int | None) -> Outcome:
        sequence = self.sequences[name]
        self.cache_config.max_prefill_token_num = chunk or self.config.pool_tokens
        if not self.scheduler.schedule(is_prefill=True, prealloc_size=PREALLOCATED).running:
            self.set_aside(name)
            return self.outcome(refused=True)
        self.scheduler.activate_seqs([sequence])
        restores = self.copies("within", self.checkpoints.prepare_restore_batch([sequence]))
        hit = sequence.num_history_ids
        return self.granted(name, "prefill", hit_tokens=hit, copies=tuple(restores))

    def advance(self, operation: prefix.Advance) -> Outcome:
        name, sequence = operation.request, self.sequences[operation.request]
        if sequence.kv_token_limit is None:
            return self.decode(name)
        limit = get_long_context_chunk_limit(sequence, operation.chunk or self.config.pool_tokens)
        chunk = plan_long_context_chunk(sequence, limit)
        if not self.scheduler.reserve_long_context_chunk(
            sequence, chunk.chunk_size, PREALLOCATED, chunk.is_last_chunk
        ):
            return self.outcome(refused=True)
        return self.granted(name, "prefill")

    def extend(self, operation: prefix.Extend) -> Outcome:
        self.texts[operation.request] += operation.tokens
        return self.decode(operation.request)

    def decode(self, name: str) -> Outcome:
        sequence = self.sequences[name]
        if self.scheduler.schedule_running([sequence], 1, PREALLOCATED) != [True]:
            self.set_aside(name)
            return self.outcome(refused=True, preempts=True)
        token = self.texts[name][sequence.num_all_ids]
        sequence.update_token_ids(np.array([token]), mode=UpdateTokenMode.DECODE)
        return self.granted(name, "decode")

    def commit(self, _operation: prefix.Commit) -> Outcome:
        saves: list[prefix.Copy] = []
        batch = [self.sequences[name] for name in self.batch]
        for (name, kind), sequence in zip(self.batch.items(), batch, strict=True):
            if kind == "prefill":
                plan = self.checkpoints.reserve_prefill_save_batch(
                    [sequence], self.chunks[name][1:]
                )
            else:
                interval = self.cache_config.prefix_cache_decode_state_interval
                plan = self.checkpoints.reserve_decode_save_batch([sequence], interval)
            saves += self.copies("save", plan)
            if sequence.kv_token_limit is not None:
                sequence.set_step(sequence.kv_token_limit)
        self.checkpoints.finish_forward_dispatch(batch, has_save_plan=bool(saves))
        self.checkpoints.unpin_saves(batch)
        self.batch.clear()
        return self.outcome(copies=tuple(saves))

    def preempt(self, operation: prefix.Preempt) -> Outcome:
        """lmdeploy preempts only in `decode`. This is that, and another request's eviction."""
        sequence = self.sequences[operation.request]
        self.scheduler.preempt_seqs([sequence])
        sequence.state.release_paging_resources()
        self.set_aside(operation.request)
        return self.outcome()

    def release(self, operation: prefix.Release | prefix.Abort) -> Outcome:
        self.batch.pop(operation.request, None)
        self.scheduler.end_session(self.sequences.pop(operation.request).session_id)
        return self.outcome()

    abort = release

    def set_aside(self, name: str) -> None:
        """A waiting sequence would be scheduled with the next. A stopped one is evicted alike."""
        self.batch.pop(name, None)
        self.sequences[name].state.stop()

    def granted(self, name: str, kind: Literal["prefill", "decode"], **answer: Any) -> Outcome:
        sequence = self.sequences[name]
        end = sequence.kv_token_limit or sequence.num_all_ids
        self.batch[name], self.chunks[name] = kind, (sequence.num_history_ids, end)
        return self.outcome(scheduled_tokens=end, **answer)

    def copies(self, kind: Literal["within", "save"], plan: Any) -> Iterator[prefix.Copy]:
        for pair in plan.kv_block_pairs:
            yield prefix.Copy(
                kind, *map(int, self.scheduler.resolve_gpu_block_offsets(np.array(pair)))
            )
        for source, target in plan.state_pairs:
            yield prefix.Copy(kind, FIRST_STATE + source, FIRST_STATE + target)

    def state_table(self, name: str) -> tuple[int | None, ...]:
        """A sequence has one slot, which its chunk both reads and writes."""
        (start, end), [group] = self.chunks[name], self.config.state_groups
        entries = {(max(start, 1) - 1) // group.block_size, (end - 1) // group.block_size}
        slot = FIRST_STATE + self.sequences[name].logical_state
        return tuple(slot if index in entries else None for index in range(max(entries) + 1))

    def outcome(self, **answer: Any) -> Outcome:
        running = {n: s for n, s in self.sequences.items() if s.status == MessageStatus.RUNNING}
        blocks = self.scheduler.get_block_tables(list(running.values()))
        tables = {name: tuple(table.tolist()) for name, table in zip(running, blocks, strict=True)}
        states = [{n: self.state_table(n) for n in running} for _ in self.config.state_groups]
        return Outcome(**answer, tables=tables, other_tables=tuple(states))


def _try_every_call(config: prefix.Config) -> None:
    """An API that changed may fail deep inside lmdeploy. It must do so now, not as a finding."""
    cache = LmdeployPrefix(config)
    prompt = prefix.Prompt((0, 1, 2), media=(prefix.Media("image", 0, 1),))
    cache.admit(prefix.Admit("first", prompt, chunk=2))
    cache.commit(prefix.Commit())
    cache.advance(prefix.Advance("first"))
    cache.commit(prefix.Commit())
    cache.extend(prefix.Extend("first", (3,)))
    cache.commit(prefix.Commit())
    cache.preempt(prefix.Preempt("first"))
    cache.resume(prefix.Resume("first"))
    cache.abort(prefix.Abort("first"))


_HYBRID = (Layers(), Layers("state"))
_try_every_call(prefix.Config(2, 8))
_try_every_call(prefix.Config(2, 8, layers=_HYBRID, state_slots=4))

TRAITS = prefix.Traits(
    lora=True,
    media=True,
    resets=False,
    block_sizes=(1, 2, 3, 4, 4),
    prompt_visible_at="allocation",
    decoded_visible_at="never",  # They are entered only when their request next takes a block.
    merges_duplicates=True,
    lookahead_tokens=PREALLOCATED,
    refusal_evicts=True,
    caller_ensures_written=True,
)
STATE_TRAITS = replace(
    TRAITS,
    models=(_HYBRID,),
    state_slots=(2, 3, 4, 6, 32),
    prompt_visible_at="never",  # A block keeps one checkpoint, which a later one replaces.
)

ADAPTERS = [
    Adapter("prefix", LmdeployPrefix, subject=name, traits=traits, version=lmdeploy.__version__)
    for name, traits in (("full-attention", TRAITS), ("state", STATE_TRAITS))
]
