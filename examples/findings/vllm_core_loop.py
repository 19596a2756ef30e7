"""A real vLLM scheduler in the core's loop, for vllm_state.py and vllm_tiers.py.

It gets a validated `VllmConfig` for a tiny model that never runs, and its plans are answered as a
worker would. Blocks have 16 tokens unless a case says otherwise. It needs 0.35.0 or later.
"""

from collections import deque

from vllm_scheduler import FOLDER, call, sha256

# isort: split
import torch
import vllm
from vllm import config as configs
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core import single_type_kv_cache_manager as managers
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

STOP, PAGE = 9, 4096


def kv_cache_config(blocks, size, mamba, window, **kernels):
    """`mamba` is how many blocks of attention one of state covers, or 0 for no such layers."""
    attention = interface.AttentionSpec(
        block_size=size, num_kv_heads=1, head_size=1, dtype=torch.float32
    )
    layers = {"attention": managers.FullAttentionManager.layer_config(attention)}
    if window:
        layers["window"] = managers.SlidingWindowManager.layer_config(
            attention, sliding_window=window
        )
    if mamba:
        state = interface.MambaSpec(
            block_size=size * mamba, shapes=((1,),), dtypes=(torch.float32,)
        )
        layers["mamba"] = managers.MambaManager.layer_config(
            state, enable_prefix_caching=True, **kernels
        )
    groups = [interface.KVCacheGroup.from_layers({name: each}) for name, each in layers.items()]
    return call(
        interface.KVCacheConfig,
        num_blocks=blocks + 1,
        kv_cache_tensors=[interface.KVCacheTensor((blocks + 1) * PAGE, [*layers], 0, PAGE)],
        kv_cache_groups=groups,
        global_kv_cache_groups=tuple(groups),
        pipeline_stages=(call(interface.KVCacheStage, bytes_per_block=PAGE, layers={*layers}),),
        needs_kv_cache_zeroing=bool(mamba),
    )


class Engine:
    """A real scheduler in the core's loop. `transfers` answers for a connector's worker half.

    `kernels` are what a Mamba layer tells the scheduler about its kernels.
    """

    def __init__(
        self,
        blocks=64,
        length=256,
        size=16,
        *,
        mamba=False,
        window=0,
        unit=None,
        overlap=False,
        drafts=0,
        scheduling=(),
        events=False,
        retention=0,
        connector=None,
        transfers=lambda _plan: None,
        **kernels,
    ):
        model = configs.ModelConfig(
            model=FOLDER.name, skip_tokenizer_init=True, dtype="float32", max_model_len=length
        )
        config = configs.VllmConfig(
            model_config=model,
            device_config=configs.DeviceConfig("cpu"),
            cache_config=configs.CacheConfig(
                block_size=size,
                enable_prefix_caching=True,
                prefix_match_unit=unit,
                prefix_cache_retention_interval=retention,
            ),
            scheduler_config=configs.SchedulerConfig(
                **{"max_num_batched_tokens": length, **dict(scheduling)},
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
            kv_events_config=configs.KVEventsConfig(True, publisher="null") if events else None,
            kv_transfer_config=connector
            and configs.KVTransferConfig(kv_role="kv_both", **connector),
        )
        # What the core works out once it knows the model's layers.
        config.scheduler_config.disable_hybrid_kv_cache_manager = not (mamba or window)
        config.cache_config.num_gpu_blocks = blocks + 1
        caches = kv_cache_config(
            blocks, size, mamba, window, num_speculative_blocks=drafts, **kernels
        )
        caches.prefix_cache_retention_interval = config.cache_config.prefix_cache_retention_interval
        sizes = kv_cache_utils.resolve_kv_cache_block_sizes(caches, config)
        caches.hash_block_size = sizes[1]
        caches.cache_hit_alignment_tokens = kv_cache_utils.resolve_cache_hit_alignment_tokens(
            caches, config, *sizes
        )
        kind = AsyncScheduler if overlap else Scheduler
        self.scheduler = kind(config, caches, StructuredOutputManager(config), *sizes)
        self.hasher = kv_cache_utils.get_request_block_hasher(sizes[1], sha256)
        self.depth = config.scheduler_config.async_scheduling_depth if overlap else 1
        self.transfers, self.in_flight = transfers, deque()

    def add(self, name, tokens, max_tokens=1, resumable=False, priority=0, **extra):
        settings = vllm.SamplingParams(
            max_tokens=max_tokens, stop_token_ids=[STOP], extra_args=extra
        )
        request = Request(
            name,
            tokens,
            settings,
            None,
            block_hasher=self.hasher,
            resumable=resumable,
            priority=priority,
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


def show(cases):
    print(f"vLLM {vllm.__version__}")
    for title, case in cases.items():
        fault = case()
        print(f"WRONG {title}: {fault}" if fault else f"ok    {title}")
