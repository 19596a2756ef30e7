"""Faults of vLLM with KV connectors, on its own classes and without cachelaw."""

from unittest.mock import MagicMock

from vllm_core_loop import PAGE, Engine, show

# isort: split
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.simple_kv_offload.metadata import SimpleCPUOffloadWorkerMetadata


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


def hit_inside_a_chunk(host_blocks, blocks_per_chunk=1):
    """A chunk of Mamba blocks holds only the state at its end, so a hit must end there.

    A small host tier loses a chunk of attention, which cuts the hit short. The resets stand for
    eviction from the device.
    """
    connector = offloading(host_blocks)
    connector["kv_connector_extra_config"]["blocks_per_chunk"] = blocks_per_chunk
    engine = Engine(mamba=2, connector=connector, transfers=offloaded_at_once)
    prompts = {"first": [2] * 129, "other": [3] * 33, "longer": [2] * 193, "again": [2] * 129}
    for name, prompt in prompts.items():
        engine.add(name, prompt)
        plans = engine.run()
        assert engine.scheduler.reset_prefix_cache()
    [hit] = (each.num_computed_tokens for plan in plans for each in plan.scheduled_new_reqs)
    chunk = 32 * blocks_per_chunk
    return hit % chunk and f"it goes on at {hit}, though states are stored every {chunk} tokens"


def window_behind_a_hit(blocks_per_chunk):
    """The table of a hit is null behind its window, and its blocks are stored in whole chunks.

    A prompt that is a token shorter has to compute its last token, and reads a block further back.
    """
    null_at, loaded = set(), set()

    def window_blocks(spec):
        first, count = spec.block_indices[1], spec.group_sizes[1]
        return enumerate(spec.block_ids[len(spec.block_ids) - count :], first)

    def transfers(plan):
        orders = plan.kv_connector_metadata
        for job in orders.store_jobs.values():
            null_at.update(index for index, block in window_blocks(job.src_spec) if block == 0)
        for job in orders.load_jobs.values():
            loaded.update(index for index, _ in window_blocks(job.dst_spec))
        return offloaded_at_once(plan)

    connector = offloading()
    settings = {"blocks_per_chunk": blocks_per_chunk, "store_threshold": 2}
    connector["kv_connector_extra_config"] |= settings
    engine = Engine(window=17, connector=connector, transfers=transfers)
    for name in ("first", "again"):
        engine.add(name, [2] * 97)
        engine.run()
    assert engine.scheduler.reset_prefix_cache()
    engine.add("shorter", [2] * 96)
    engine.run()
    wrong = sorted(null_at & loaded)
    return (
        wrong and f"it loads block {wrong[0]} of the window, which was stored from the null block"
    )


def one_token_is_loaded(tokens):
    """A prompt that is loaded whole goes back by a token. At 0, it is looked up again."""
    engine = Engine(4, 4, size=1, connector=offloading(), transfers=offloaded_at_once)
    engine.add("first", [2] * tokens)
    engine.run()
    assert engine.scheduler.reset_prefix_cache()
    engine.add("again", [2] * tokens)
    loads = sum(len(plan.kv_connector_metadata.load_jobs) for plan in engine.run(100))
    return engine.scheduler.has_unfinished_requests() and f"unfinished after {loads} loads"


class Remote(base.KVConnectorBase_V1, base.SupportsHMA):
    """A peer has all but the last token of a prompt, as in disaggregated prefill, or a part."""

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        told = request.sampling_params.extra_args
        has = told.get("remote", request.num_prompt_tokens - 1)
        return has - num_computed_tokens, told.get("in_background", True)

    def request_finished_all_groups(self, request, block_ids):
        return False, None

    def build_connector_meta(self, scheduler_output):
        return base.KVConnectorMetadata()

    def update_state_after_alloc(self, *arguments): ...

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = update_state_after_alloc


REMOTE = {"kv_connector": "Remote", "kv_connector_module_path": __name__}


def load_in_a_full_pool(drafts):
    """A load must leave blocks over for a step with drafts, even where none could be used."""
    engine = Engine(16, 256, drafts=drafts, connector=REMOTE)
    engine.add("long", [2] * 250)
    engine.run(100)
    status = engine.scheduler.requests["long"].status
    return status.name == "WAITING" and "its load never starts, in an empty pool"


def awaited_load_of_a_state(blocks):
    """Admission leaves out the block of a state that is loaded in the step that goes on from it."""
    engine = Engine(blocks, 64, mamba=True, drafts=1, connector=REMOTE)
    engine.add("running", [3] * 5, max_tokens=5, remote=0, in_background=False)
    engine.add("loading", [2] * 33, in_background=False)
    try:
        engine.run()
    except ValueError as error:
        return f"schedule() raises ValueError: {error}"
    return None


def once_the_loads_land(engine):
    requests = engine.scheduler.requests

    def land(_plan):
        waiting = (name for name, each in requests.items() if "REMOTE" in each.status.name)
        return KVConnectorOutput(
            finished_recving={*waiting} - engine.scheduler.finished_recving_kv_req_ids
        )

    engine.transfers = land
    engine.run(100)
    return requests and f"{' and '.join(requests)} have been loaded, and neither ever runs"


def urgent_load(policy):
    """Blocks are reserved for the first load's request, but only the head of the queue is tried."""
    scheduling = {"policy": policy, "scheduler_reserve_full_isl": False}
    engine = Engine(16, 256, scheduling=scheduling, connector=REMOTE)
    engine.add("patient", [2] * 130, priority=1, remote=128)
    engine.step()
    engine.add("urgent", [3] * 200, priority=0, remote=96)
    engine.step()
    return once_the_loads_land(engine)


def loads_that_end_inside_a_block(unit):
    """To go on from there takes a copy of the state, for which no block has been reserved."""
    engine = Engine(6, 64, 32, mamba=True, unit=unit, connector=REMOTE)
    engine.add("first", [2] * 49)
    engine.add("second", [3] * 49)
    return once_the_loads_land(engine)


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
    goes_on = len(plans) == 200
    engine.add("longest", [4] * 255)
    engine.run(200)
    starves = ", and a long prompt then never starts" * engine.scheduler.has_unfinished_requests()
    return goes_on and f"with no request left, it has stored {stored} blocks and goes on{starves}"


CASES = {
    "control: a pending store without Mamba": lambda: store_from_a_reused_block(False),
    "a pending store with Mamba": lambda: store_from_a_reused_block(True),
    "control: offloaded states, all of attention kept": lambda: hit_inside_a_chunk(14),
    "offloaded states, a block of attention evicted": lambda: hit_inside_a_chunk(13),
    "the same with two blocks to a chunk": lambda: hit_inside_a_chunk(14, 2),
    "control: an offloaded window, a block to a chunk": lambda: window_behind_a_hit(1),
    "an offloaded window, two blocks to a chunk": lambda: window_behind_a_hit(2),
    "control: two tokens are loaded, blocks of 1": lambda: one_token_is_loaded(2),
    "one token is loaded, blocks of 1": lambda: one_token_is_loaded(1),
    "control: a load that fills the pool": lambda: load_in_a_full_pool(0),
    "a load that fills the pool, with drafts": lambda: load_in_a_full_pool(1),
    "control: two loads, first come first served": lambda: urgent_load("fcfs"),
    "two loads, the later more urgent": lambda: urgent_load("priority"),
    "control: two loads of a state, no partial hits": lambda: loads_that_end_inside_a_block(None),
    "two loads of a state inside a block": lambda: loads_that_end_inside_a_block(16),
    "control: an awaited load of a state, with room": lambda: awaited_load_of_a_state(9),
    "an awaited load of a state, a block short": lambda: awaited_load_of_a_state(8),
    "control: lazy offloading to a large host tier": lambda: lazy_stores(32),
    "lazy offloading to a small host tier": lambda: lazy_stores(10),
}

if __name__ == "__main__":
    show(CASES)
