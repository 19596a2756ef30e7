"""Requests that vLLM accepts and never answers, on its own scheduler and without cachelaw.

Needs vLLM 0.36. Each case has a twin that differs in one number, and is answered.
"""

# ruff: noqa: E402

import json
import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
# Left alone, vLLM would find a GPU's driver and load its kernels. No GPU is needed or touched.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
sys.modules["vllm.third_party.pynvml"] = None
import vllm.platforms

del sys.modules["vllm.third_party.pynvml"]
vllm.platforms.current_platform = vllm.platforms.interface.UnspecifiedPlatform()

import torch
import vllm
from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_planning, kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, MambaManager
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

FOLDER = tempfile.TemporaryDirectory()
SHAPE = {"hidden_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 16}
Path(FOLDER.name, "config.json").write_text(
    json.dumps({"model_type": "llama", "architectures": ["TinyForCausalLM"], **SHAPE})
)
kv_cache_utils.init_none_hash(sha256)


class Tiny(torch.nn.Module):
    def __init__(self, vllm_config, prefix=""): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...
    def embed_input_ids(self, input_ids): ...


vllm.ModelRegistry.register_model("TinyForCausalLM", Tiny)


def new_scheduler(
    length, blocks, block_size, *, unit=None, transfer=None, caching=True, **scheduling
):
    """vLLM's own planning lays out the pool, and refuses one that it finds too small."""
    model = configs.ModelConfig(
        model=FOLDER.name, skip_tokenizer_init=True, dtype="float32", max_model_len=length
    )
    config = configs.VllmConfig(
        model_config=model,
        device_config=configs.DeviceConfig("cpu"),
        cache_config=configs.CacheConfig(
            block_size=block_size,
            prefix_match_unit=unit,
            num_gpu_blocks_override=blocks,
            enable_prefix_caching=caching,
        ),
        scheduler_config=configs.SchedulerConfig(
            max_model_len=length,
            is_encoder_decoder=False,
            **{"max_num_seqs": 1, "async_scheduling": True, **scheduling},
        ),
        kv_transfer_config=transfer,
    )
    config.scheduler_config.disable_hybrid_kv_cache_manager = False  # No platform was detected.
    config.cache_config.kv_cache_layout = "LBHNC"
    page = interface.AttentionSpec(
        block_size=block_size, num_kv_heads=1, head_size=1, dtype=torch.float32
    )
    layers = {"attention": FullAttentionManager.layer_config(page)}
    if unit:
        state = interface.MambaSpec(block_size, ((2 * block_size,),), (torch.float32,))
        layers["mamba"] = MambaManager.layer_config(state, enable_prefix_caching=True)
    groups = kv_cache_planning.get_global_kv_cache_groups(config, [layers])
    caches, _ = kv_cache_planning.plan_kv_cache(config, [layers], [2**20], groups)
    config.cache_config.num_gpu_blocks = caches.num_blocks
    size, hash_size = kv_cache_utils.resolve_kv_cache_block_sizes(caches, config)
    caches.hash_block_size = hash_size
    caches.cache_hit_alignment_tokens = kv_cache_utils.resolve_cache_hit_alignment_tokens(
        caches, config, size, hash_size
    )
    manager = StructuredOutputManager(config)
    kind = AsyncScheduler if config.scheduler_config.async_scheduling else Scheduler
    return kind(config, caches, manager, block_size=size, hash_block_size=hash_size)


def work(scheduler, plan):
    """The worker samples 1, and finishes every copy at once."""
    names = list(plan.num_scheduled_tokens)
    requests = [scheduler.requests[name] for name in names]
    tokens = [[1] * (each.num_computed_tokens >= each.num_tokens) for each in requests]
    output = ModelRunnerOutput(req_ids=names, sampled_token_ids=tokens)
    if jobs := plan.kv_connector_metadata:
        done = dict.fromkeys([*jobs.load_jobs, *jobs.store_jobs], 1)
        output.kv_connector_output = KVConnectorOutput(
            finished_recving={each.req_id for each in jobs.load_jobs.values()},
            kv_connector_worker_meta=OffloadingWorkerMetadata(completed_jobs=done),
        )
    return output


def run(scheduler, in_flight, steps):
    for _ in range(steps):
        plan = scheduler.schedule()
        in_flight.append((plan, work(scheduler, plan)))
        if len(in_flight) == 1 + scheduler.scheduler_config.async_scheduling:
            scheduler.update_from_output(*in_flight.pop(0))


def answers(scheduler, prompts, hash_size):
    """Whether each prompt, sent alone, has its one token within 100 steps."""
    hasher = kv_cache_utils.get_request_block_hasher(hash_size, sha256)
    in_flight = []
    for number, prompt in enumerate(prompts):
        sampling = vllm.SamplingParams(max_tokens=1)
        scheduler.add_request(Request(str(number), prompt, sampling, None, block_hasher=hasher))
        run(scheduler, in_flight, 100)
    return not scheduler.has_unfinished_requests()


def partial_checkpoint(blocks):
    """vLLM finds 8 blocks enough for 160 tokens: 5, 2 for the state, and its null block. But a
    checkpoint in the middle of a block takes one more, if scheduling is async."""
    return answers(new_scheduler(160, blocks, 32, unit=16), [[3] * 150], 16)


def partial_hit(shared):
    """So does the copy of a state that is hit in the middle of a block, without async."""
    scheduler = new_scheduler(160, 8, 32, unit=16, async_scheduling=False)
    return answers(scheduler, [[3] * 113, [3] * shared + [4] * (150 - shared)], 16)


def both(blocks):
    """Together they take two more, so one block to spare is not enough."""
    return answers(new_scheduler(160, blocks, 32, unit=16), [[3] * 17, [3] * 16 + [4] * 134], 16)


def offloaded_prompt(tokens):
    """After a load of the whole prompt, the scheduler takes one token back to compute it. If that
    leaves none, it takes the request for new, and asks the connector again."""
    transfer = configs.KVTransferConfig(
        kv_connector="OffloadingConnector",
        kv_role="kv_both",
        kv_connector_extra_config={"cpu_bytes_to_use": 2**16},
    )
    return answers(new_scheduler(8, 9, 1, transfer=transfer), [[3] * tokens] * 2, 1)


def two_answers(seconds_apart):
    """The answers to one prompt are requests with one arrival time. Of such a tie, the victim is
    the one that has run longest, and without a prefix cache it loses all its work."""
    scheduling = {"policy": "priority", "max_num_seqs": 2, "long_prefill_token_threshold": 16}
    scheduler = new_scheduler(
        128, 9, 16, caching=False, scheduler_reserve_full_isl=False, **scheduling
    )
    for number in range(2):
        sampling = vllm.SamplingParams(max_tokens=3)
        arrival = 1.0 + number * seconds_apart
        scheduler.add_request(Request(str(number), [3] * 112, sampling, None, arrival_time=arrival))
    run(scheduler, [], 2000)
    return not scheduler.has_unfinished_requests()


for title, case, number in [
    ("a prompt of 150 tokens, with partial hits and 9 blocks of 32", partial_checkpoint, 9),
    ("the same with 8 blocks", partial_checkpoint, 8),
    ("the same without async scheduling, and with no hit", partial_hit, 0),
    ("the same after a hit of 112 tokens", partial_hit, 112),
    ("the same with async scheduling, a hit of 16 tokens and 10 blocks", both, 10),
    ("the same with 9 blocks", both, 9),
    ("an offloaded prompt of 2 tokens, with blocks of 1", offloaded_prompt, 2),
    ("the same of 1 token", offloaded_prompt, 1),
    ("two requests a second apart, by priority and with no prefix cache", two_answers, 1),
    ("the same at one time, as with n=2", two_answers, 0),
]:
    print("ok   " if case(number) else "FAULT", title, flush=True)
