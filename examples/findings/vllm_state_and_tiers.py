"""Faults of vLLM with recurrent state and KV connectors, on its own classes and without cachelaw.

Run it with 0.35.0 or later. Each case builds a validated `VllmConfig` for a tiny model that never
runs, and answers the scheduler's plans as a worker would. Blocks have 16 tokens unless it says so.
"""

from collections import deque
from unittest.mock import MagicMock

from vllm_scheduler import FOLDER, call, sha256

# isort: split
import torch
import vllm
from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.simple_kv_offload.metadata import SimpleCPUOffloadWorkerMetadata
from vllm.v1.structured_output import StructuredOutputManager

STOP, PAGE = 9, 4096


def kv_cache_config(blocks, size, mamba, drafts):
    """`mamba` is how many blocks of attention one of state covers, or 0 for no such layers."""
    attention = interface.AttentionSpec(
        block_size=size, num_kv_heads=1, head_size=1, dtype=torch.float32
    )
    layers = {"attention": managers.FullAttentionManager.layer_config(attention)}
    if mamba:
        state = interface.MambaSpec(
            block_size=size * mamba, shapes=((1,),), dtypes=(torch.float32,)
        )
        layers["mamba"] = managers.MambaManager.layer_config(
            state, enable_prefix_caching=True, num_speculative_blocks=drafts
        )
    groups = [interface.KVCacheGroup.from_layers({name: each}) for name, each in layers.items()]
    return call(
        interface.KVCacheConfig,
        num_blocks=blocks + 1,
        kv_cache_tensors=[interface.KVCacheTensor((blocks + 1) * PAGE, [*layers], 0, PAGE)],
        kv_cache_groups=groups,
        global_kv_cache_groups=tuple(groups),
        pipeline_stages=(call(interface.KVCacheStage, bytes_per_block=PAGE, layers={*layers}),),
        prefix_cache_retention_interval=0,
        needs_kv_cache_zeroing=bool(mamba),
    )


class Engine:
    """A real scheduler in the core's loop. `transfers` answers for a connector's worker half."""

    def __init__(
        self,
        blocks=64,
        length=256,
        size=16,
        *,
        mamba=False,
        unit=None,
        overlap=False,
        drafts=0,
        connector=None,
        transfers=lambda _plan: None,
    ):
        model = configs.ModelConfig(
            model=FOLDER.name, skip_tokenizer_init=True, dtype="float32", max_model_len=length
        )
        config = configs.VllmConfig(
            model_config=model,
            device_config=configs.DeviceConfig("cpu"),
            cache_config=configs.CacheConfig(
                block_size=size, enable_prefix_caching=True, prefix_match_unit=unit
            ),
            scheduler_config=configs.SchedulerConfig(
                max_num_batched_tokens=length,
                max_num_seqs=4,
                max_model_len=length,
                is_encoder_decoder=False,
                async_scheduling=overlap,
            ),
            speculative_config=configs.SpeculativeConfig(
                method="ngram", num_speculative_tokens=drafts
            )
            if drafts
            else None,
            kv_transfer_config=connector
            and configs.KVTransferConfig(kv_role="kv_both", **connector),
        )
        # What the core works out once it knows the model's layers.
        config.scheduler_config.disable_hybrid_kv_cache_manager = not mamba
        config.cache_config.num_gpu_blocks = blocks + 1
        caches = kv_cache_config(blocks, size, mamba, drafts)
        sizes = kv_cache_utils.resolve_kv_cache_block_sizes(caches, config)
        caches.hash_block_size = sizes[1]
        caches.cache_hit_alignment_tokens = kv_cache_utils.resolve_cache_hit_alignment_tokens(
            caches, config, *sizes
        )
        kind = AsyncScheduler if overlap else Scheduler
        self.scheduler = kind(config, caches, StructuredOutputManager(config), *sizes)
        self.hasher = kv_cache_utils.get_request_block_hasher(sizes[1], sha256)
        self.depth, self.transfers, self.in_flight = 1 + overlap, transfers, deque()

    def add(self, name, tokens, max_tokens=1, resumable=False):
        settings = vllm.SamplingParams(max_tokens=max_tokens, stop_token_ids=[STOP])
        request = Request(
            name, tokens, settings, None, block_hasher=self.hasher, resumable=resumable
        )
        self.scheduler.add_request(request)

    def step(self, *sampled):
        """Every request that reaches its last token samples these, by default 1."""
        plan = self.scheduler.schedule()
        names, requests = list(plan.num_scheduled_tokens), self.scheduler.requests
        results = ModelRunnerOutput(
            req_ids=names,
            sampled_token_ids=[
                [] if requests[name].is_prefill_chunk else list(sampled or [1]) for name in names
            ],
            kv_connector_output=self.transfers(plan),
        )
        self.in_flight.append((plan, results))
        if len(self.in_flight) == self.depth:
            self.scheduler.update_from_output(*self.in_flight.popleft())
        return plan

    def run(self, steps=20):
        return [self.step() for _ in range(steps) if self.scheduler.has_requests()]


def session_overlaps(overlap):
    """A state is updated in place by every position that runs, and cannot be rolled back."""
    engine = Engine(mamba=True, overlap=overlap)
    engine.add("session", [2] * 5, max_tokens=10, resumable=True)
    plans = [engine.step(), engine.step(STOP)] + [engine.step() for _ in range(3)]
    consumed = sum(plan.total_num_scheduled_tokens for plan in plans)
    engine.add("session", [3, 3], resumable=True)
    [resumed] = engine.step().scheduled_new_reqs
    assert resumed.block_ids[1] == plans[0].scheduled_new_reqs[0].block_ids[1]
    start = resumed.num_computed_tokens
    return start != consumed and f"it goes on at {start} from the state after {consumed} tokens"


def session_with_drafts(accepted):
    """The state after an accepted draft is one block further, which a new request does not know.

    The worker takes a session's next input for a new request, and reads its state from the entry
    of its last computed position, at offset 0 (`MambaHybridModelState.add_request`).
    """
    engine = Engine(mamba=True, drafts=1)
    engine.add("session", [2] * 5, max_tokens=2 + accepted, resumable=True)
    [first] = engine.step().scheduled_new_reqs
    engine.scheduler.update_draft_token_ids(DraftTokenIds(["session"], [[4]]))
    assert engine.step(*[4] * accepted, 5).scheduled_spec_decode_tokens == {"session": [4]}
    states = dict(zip(first.block_ids[1], (6, 7), strict=True))
    engine.add("session", [3, 3], resumable=True)
    plan = engine.step()
    [resumed] = plan.scheduled_new_reqs
    assert not plan.kv_cache_block_copies
    start = resumed.num_computed_tokens
    consumed = states[resumed.block_ids[1][(start - 1) // 16]]
    return start != consumed and f"it goes on at {start} from the state after {consumed} tokens"


def session_in_a_full_pool(spare):
    """The pool has what vLLM asks for: `max_model_len` of attention, and two states."""
    engine = Engine(16 + 2 + spare, mamba=True)
    engine.add("session", [2] * 16, max_tokens=2, resumable=True)
    engine.run()
    engine.add("session", [3] * 230, resumable=True)
    plans = engine.run(100)
    return not any(plan.num_scheduled_tokens for plan in plans) and "its next input never runs"


def shared_part_of_a_block(together):
    """The worker does a plan's copies as one batch, so none may read what another writes."""
    engine = Engine(size=32, mamba=True, unit=16)
    engine.add("first", [2] * 17)
    engine.run()
    engine.add("second", [2] * 17 + [3] * 60)
    plans = [] if together else engine.run()
    engine.add("third", [2] * 17 + [3] * 60)
    for plan in plans + engine.run():
        copies = [tuple(each) for each in plan.kv_cache_block_copies or ()]
        if {source for source, _ in copies} & {target for _, target in copies}:
            return f"one batch has the chained copies {copies}"
    return None


def offloading(host_blocks=64):
    extra = {"cpu_bytes_to_use": host_blocks * PAGE}
    return {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": extra}


def runner_zeroes_before_it_flushes():
    """The real `execute_model` on a mock of the runner, with a plan that needs no model."""
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner

    runner = MagicMock()
    GPUModelRunner.execute_model(runner, SchedulerOutput.make_empty())
    calls = [name for name, *_ in runner.mock_calls]
    to_connector = next(n for n, name in enumerate(calls) if name.startswith("kv_connector."))
    return calls.index("update_requests") < to_connector  # That is where blocks are zeroed.


def store_from_a_reused_block(mamba):
    """A store starts in the step after its plan, and is flushed there if its source is reused."""
    engine = Engine(10, 96, mamba=mamba, connector=offloading())
    engine.add("first", [2] * 33)
    sources = {}
    for name in ("", "second", "third"):
        if name:
            engine.add(name, [len(name)] * 95)
        for plan in engine.run(3):
            orders = plan.kv_connector_metadata
            sources |= {job: each.src_spec.block_ids for job, each in orders.store_jobs.items()}
            flushed = {int(block) for job in orders.jobs_to_flush or () for block in sources[job]}
            lost = flushed & set(plan.new_block_ids_to_zero or ())
            if lost and runner_zeroes_before_it_flushes():
                return f"blocks {sorted(lost)} are zeroed before their pending stores are flushed"
    return None


def offloaded_at_once(plan):
    orders = plan.kv_connector_metadata
    jobs = dict.fromkeys([*orders.load_jobs, *orders.store_jobs], 1)
    return KVConnectorOutput(
        finished_recving={job.req_id for job in orders.load_jobs.values()},
        kv_connector_worker_meta=OffloadingWorkerMetadata(jobs),
    )


def hit_inside_a_chunk(blocks_per_chunk):
    """A chunk of Mamba blocks holds only the state at its end, so a hit must end there.

    Here the host has lost a chunk of attention, which cuts the hit short. The resets stand for
    eviction from the device.
    """
    stored, loaded = set(), []

    def transfers(plan):
        orders = plan.kv_connector_metadata
        for job in orders.store_jobs.values():
            count, first = job.src_spec.group_sizes[1], job.src_spec.block_indices[1]
            stored.update(range(first, first + count))
        loaded.extend(job.dst_spec.block_indices[1] for job in orders.load_jobs.values())
        return offloaded_at_once(plan)

    connector = offloading(14)
    connector["kv_connector_extra_config"]["blocks_per_chunk"] = blocks_per_chunk
    engine = Engine(mamba=2, connector=connector, transfers=transfers)
    prompts = {"first": [2] * 129, "other": [3] * 33, "longer": [2] * 193, "again": [2] * 129}
    for name, prompt in prompts.items():
        engine.add(name, prompt)
        engine.run()
        assert engine.scheduler.reset_prefix_cache()
    never = [(index + 1) * 32 for index in loaded if index not in stored]
    return never and f"it loads the state after {never[0]} tokens, which was never stored"


def one_token_is_loaded(tokens):
    """A prompt that is loaded whole goes back by a token. At 0, it is looked up again."""
    engine = Engine(4, 4, size=1, connector=offloading(), transfers=offloaded_at_once)
    engine.add("first", [2] * tokens)
    engine.run()
    assert engine.scheduler.reset_prefix_cache()
    engine.add("again", [2] * tokens)
    loads = sum(len(plan.kv_connector_metadata.load_jobs) for plan in engine.run(100))
    return engine.scheduler.has_unfinished_requests() and f"unfinished after {loads} loads"


class Remote(base.KVConnectorBase_V1):
    """A peer has all but the last token of each prompt, as in disaggregated prefill."""

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        return request.num_prompt_tokens - 1 - num_computed_tokens, True

    def build_connector_meta(self, scheduler_output):
        return base.KVConnectorMetadata()

    def update_state_after_alloc(self, *arguments): ...

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = update_state_after_alloc


def load_in_a_full_pool(drafts):
    """A load must leave blocks over for a step with drafts, even where none could be used."""
    connector = {"kv_connector": "Remote", "kv_connector_module_path": __name__}
    engine = Engine(16, 256, drafts=drafts, connector=connector)
    engine.add("long", [2] * 250)
    engine.run(100)
    status = engine.scheduler.requests["long"].status
    return status.name == "WAITING" and "its load never starts, in an empty pool"


def lazy_stores(host_blocks):
    """Each store evicts a block that is then wanted on the host again."""

    def transfers(plan):
        event = plan.kv_connector_metadata.store_event
        done = SimpleCPUOffloadWorkerMetadata({event: 1}) if event >= 0 else None
        return KVConnectorOutput(kv_connector_worker_meta=done)

    extra = {"cpu_bytes_to_use": (host_blocks + 1) * PAGE, "lazy_offload": True}
    connector = {"kv_connector": "SimpleCPUOffloadConnector", "kv_connector_extra_config": extra}
    engine = Engine(16, 256, overlap=True, connector=connector, transfers=transfers)
    engine.add("long", [2] * 200)
    engine.run(2)
    engine.add("short", [3] * 33)
    plans = engine.run(200)
    stored = sum(len(plan.kv_connector_metadata.store_gpu_blocks) for plan in plans)
    return len(plans) == 200 and f"with no request left, it has stored {stored} blocks and goes on"


CASES = {
    "control: a Mamba session": lambda: session_overlaps(False),
    "a Mamba session that ends on a stop token, async": lambda: session_overlaps(True),
    "control: a Mamba session after a rejected draft": lambda: session_with_drafts(0),
    "a Mamba session after an accepted draft": lambda: session_with_drafts(1),
    "control: a Mamba session with a block to spare": lambda: session_in_a_full_pool(1),
    "a Mamba session that fills the pool": lambda: session_in_a_full_pool(0),
    "control: partial hits, one after the other": lambda: shared_part_of_a_block(False),
    "two partial hits in one step": lambda: shared_part_of_a_block(True),
    "control: a pending store without Mamba": lambda: store_from_a_reused_block(False),
    "a pending store with Mamba": lambda: store_from_a_reused_block(True),
    "control: offloaded states, a block to a chunk": lambda: hit_inside_a_chunk(1),
    "offloaded states, two blocks to a chunk": lambda: hit_inside_a_chunk(2),
    "control: two tokens are loaded, blocks of 1": lambda: one_token_is_loaded(2),
    "one token is loaded, blocks of 1": lambda: one_token_is_loaded(1),
    "control: a load that fills the pool": lambda: load_in_a_full_pool(0),
    "a load that fills the pool, with drafts": lambda: load_in_a_full_pool(1),
    "control: lazy offloading to a large host tier": lambda: lazy_stores(32),
    "lazy offloading to a small host tier": lambda: lazy_stores(10),
}

if __name__ == "__main__":
    print(f"vLLM {vllm.__version__}")
    for title, case in CASES.items():
        fault = case()
        print(f"WRONG {title}: {fault}" if fault else f"ok    {title}")
