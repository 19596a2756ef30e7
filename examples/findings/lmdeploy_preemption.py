"""What lmdeploy 0.18.0 computes after a preemption, with prefix caching on. Needs no cachelaw.

Its own engine loop, inputs maker and scheduler run, with their default block size and prefill
interval. Only the executor is ours. It does to memory what the inputs tell a model to do, and keeps
a position where the model would keep that position's KV.
"""

import asyncio
import os
from collections import deque
from types import SimpleNamespace

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""  # No GPU is needed.

import numpy as np
import torch
from lmdeploy.pytorch.adapter.adapter import AdapterManager
from lmdeploy.pytorch.config import CacheConfig, SchedulerConfig
from lmdeploy.pytorch.engine.engine_loop import EngineLoop, EngineLoopConfig
from lmdeploy.pytorch.engine.inputs_maker import InputsMakerAsync, InputsMakerConfig
from lmdeploy.pytorch.engine.model_agent import BatchedOutputs
from lmdeploy.pytorch.messages import SamplingParam, SequenceMeta
from lmdeploy.pytorch.paging import Scheduler
from lmdeploy.pytorch.strategies.ar import ARStrategyFactory

BLOCK, TOKEN = 64, 7


class Executor:
    device_type = "cpu"

    def __init__(self):
        self.kv, self.states, self.decoding, self.outputs, self.faults = {}, {}, [], deque(), []

    async def forward_async(self, step):
        inputs, delta = step["inputs"], step["delta"]
        if delta is not None:
            self.decoding = [self.decoding[index] for index in delta.indice_cpu]
        if inputs is None:
            batch, tables, counts = self.decoding, delta.block_offsets, [1] * len(self.decoding)
        else:
            tables, counts = inputs.block_offsets, inputs.seq_length.tolist()
            batch = [SimpleNamespace(at=at, slot=None) for at in inputs.history_lengths.tolist()]
            for nth, row in enumerate(batch):
                row.left = int(step["stopping_criteria"].num_appendable_ids[nth])
                if inputs.state_offsets is not None:
                    row.slot = int(inputs.state_offsets[nth])
            self.decoding += batch
        assert not (step["cache_inputs"] and step["cache_inputs"].state_restore_plan)
        for row, table, count in zip(batch, tables.tolist(), counts, strict=True):
            self.compute(row, table, count)
        stopped = torch.tensor([row.left <= 0 for row in batch])
        self.outputs.append(BatchedOutputs(torch.full((len(batch),), TOKEN), stopped))

    def compute(self, row, table, count):
        if row.slot is not None:
            consumed = self.states[row.slot] if row.at else 0
            if consumed != row.at:
                self.faults.append(f"position {row.at} is given the state after {consumed} tokens")
            self.states[row.slot] = consumed + count
        for position in range(row.at, row.at + count):
            self.kv[table[position // BLOCK], position % BLOCK] = position
        row.at, row.left = row.at + count, row.left - 1
        for position in range(row.at):
            if (found := self.kv.get((table[position // BLOCK], position % BLOCK))) != position:
                self.faults.append(f"position {position} is read from the KV of position {found}")

    async def get_output_async(self):
        await asyncio.sleep(0)
        return self.outputs.popleft()


async def first_fault(requests, blocks, recurrent=False):
    """Run (prompt, new tokens) requests to their ends, in a pool of this many blocks."""
    cache = CacheConfig(2, BLOCK, 0, blocks + 1, num_reserved_gpu_blocks=1)
    cache.enable_prefix_caching = True
    if recurrent:
        cache.states_shapes, cache.num_state_caches = [((1,), torch.float32)], 4
    limits, factory = SchedulerConfig(2, 4096), ARStrategyFactory(SimpleNamespace(bos_token_id=0))
    sequences, executor = factory.build_sequence_strategy(), Executor()
    scheduler = Scheduler(limits, cache, SequenceMeta(BLOCK, sequences))
    maker = InputsMakerAsync(
        executor,
        scheduler,
        scheduler.state_checkpoints,
        AdapterManager({}),
        factory.build_engine_strategy(cache, limits),
        factory.build_sampling_strategy(),
        factory.build_model_agent_strategy(),
        InputsMakerConfig(2, 8192, cache.role, BLOCK, BLOCK, -1, True, 0, is_ssm=recurrent),
    )
    parts = scheduler, scheduler.state_checkpoints, executor, sequences, maker
    loop = EngineLoop(None, *parts, EngineLoopConfig(cache.role))
    for number, (prompt, new_tokens) in enumerate(requests):
        settings = SamplingParam(max_new_tokens=new_tokens)
        sequence = scheduler.add_session(number).add_sequence(np.array(prompt), settings)
        sequence.resp = SimpleNamespace(data=None, _input_logprobs=None)
    running = asyncio.create_task(loop.main_loop())
    while scheduler.get_sessions():  # As each client does when its answer is complete.
        answer = asyncio.create_task(loop.resp_queue.get())
        for done in (await asyncio.wait([answer, running], return_when=asyncio.FIRST_COMPLETED))[0]:
            for number in [number for number, out in done.result().items() if out.finish]:
                scheduler.end_session(number)
    running.cancel()
    return executor.faults[0] if executor.faults else None


def show(title, *arguments, **options):
    fault = asyncio.run(first_fault(*arguments, **options))
    print(f"WRONG {title}: {fault}" if fault else f"ok    {title}")


twins = [([1] * 60, 90)] * 2
show("control: two equal requests with room", twins, blocks=8)
show("control: two different requests, one preempted", [([1] * 60, 90), ([2] * 60, 90)], blocks=5)
show("two equal requests, one preempted", twins, blocks=5)
pair = [([1] * 100, 60), ([2] * 10, 35)]
show("control: a recurrent state with room", pair, blocks=8, recurrent=True)
show("a recurrent state, preempted until the other request ends", pair, blocks=3, recurrent=True)
