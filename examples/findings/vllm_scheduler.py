"""The faults in vLLM's schedulers, on vLLM's own classes and without cachelaw.

Run it with 0.11.0, or from 0.12.0 on. Each case builds a validated `VllmConfig` for a tiny model
that never runs, with blocks of 16, and answers the scheduler's plans as a worker would.
"""

# ruff: noqa: E402

import inspect
import json
import os
import sys
import tempfile
import traceback
from collections import deque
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
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.v1 import kv_cache_interface as interface
from vllm.v1.core import kv_cache_utils, single_type_kv_cache_manager
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager, compute_mm_encoder_budget
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

try:
    from vllm.utils.hashing import sha256
except ImportError:
    from vllm.utils import sha256

BLOCK, IMAGE = 16, 256
FOLDER = tempfile.TemporaryDirectory()
SHAPE = {"hidden_size": 64, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 16}
SHAPE["torch_dtype"] = "float32"
Path(FOLDER.name, "config.json").write_text(
    json.dumps({"model_type": "llama", "architectures": ["TinyForCausalLM"], **SHAPE})
)
kv_cache_utils.init_none_hash(sha256)


class Tiny(torch.nn.Module):
    def __init__(self, vllm_config, prefix=""): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...
    def embed_input_ids(self, input_ids): ...

    get_input_embeddings = embed_input_ids


vllm.ModelRegistry.register_model("TinyForCausalLM", Tiny)
vllm.ModelRegistry.register_model("EagleTinyForCausalLM", Tiny)


def call(function, **arguments):
    """Call with those of the arguments that this release has."""
    known = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in known})


def kv_cache_config(blocks):
    shape = {"block_size": BLOCK, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    if hasattr(interface, "KVCacheGroup"):
        full_attention = single_type_kv_cache_manager.FullAttentionManager
        layer = full_attention.layer_config(interface.AttentionSpec(**shape))
        group = interface.KVCacheGroup.from_layers({"layer": layer})
    else:
        group = interface.KVCacheGroupSpec(["layer"], interface.FullAttentionSpec(**shape))
    return interface.KVCacheConfig(blocks + 1, kv_cache_tensors=[], kv_cache_groups=[group])


class Engine:
    """A real scheduler in the core's loop. The worker samples 1 and rejects every draft."""

    def __init__(self, blocks=64, tokens=512, overlap=False, drafter=None, drafts=1, **settings):
        length = blocks * BLOCK
        model = configs.ModelConfig(
            model=FOLDER.name, skip_tokenizer_init=True, dtype="float32", max_model_len=length
        )
        limits = {"max_num_batched_tokens": tokens, "max_num_seqs": 4, "max_model_len": length}
        limits |= {"enable_chunked_prefill": True, "is_encoder_decoder": False}
        config = configs.VllmConfig(
            model_config=model,
            device_config=configs.DeviceConfig("cpu"),
            cache_config=configs.CacheConfig(block_size=BLOCK, enable_prefix_caching=True),
            scheduler_config=call(
                configs.SchedulerConfig, async_scheduling=overlap, **limits, **settings
            ),
            speculative_config=drafter
            and configs.SpeculativeConfig(
                method=drafter,
                model=FOLDER.name if drafter == "eagle" else None,
                num_speculative_tokens=drafts,
                target_model_config=model,
                target_parallel_config=configs.ParallelConfig(),
            ),
        )
        config.cache_config.num_gpu_blocks = blocks + 1
        self.scheduler = (AsyncScheduler if overlap else Scheduler)(
            config,
            kv_cache_config(blocks),
            StructuredOutputManager(config),
            *[BLOCK] * ("block_size" in inspect.signature(Scheduler).parameters),
        )
        # What the scheduler sets up for a multimodal model whose images have IMAGE tokens.
        budget, size = compute_mm_encoder_budget(config.scheduler_config, {"image": IMAGE})
        self.scheduler.max_num_encoder_input_tokens = budget
        self.scheduler.encoder_cache_manager = EncoderCacheManager(size)
        lookahead = getattr(config, "num_hash_lookahead_tokens", 0)
        self.hasher = kv_cache_utils.get_request_block_hasher(
            BLOCK, sha256, *[lookahead] * bool(lookahead)
        )
        self.depth = getattr(config.scheduler_config, "async_scheduling_depth", 2) if overlap else 1
        self.in_flight, self.encoded = deque(), set()

    def add(self, name, tokens, *, images=(), size=IMAGE, max_tokens=1, priority=0):
        features = [
            MultiModalFeatureSpec(
                data=None,
                modality="image",
                identifier=f"image-{offset}",
                mm_position=PlaceholderRange(offset=offset, length=size),
            )
            for offset in images
        ]
        request = call(
            Request,
            request_id=name,
            prompt_token_ids=tokens,
            sampling_params=vllm.SamplingParams(max_tokens=max_tokens),
            pooling_params=None,
            eos_token_id=None,
            mm_features=features,
            priority=priority,
            block_hasher=self.hasher,
        )
        self.scheduler.add_request(request)

    def step(self):
        """Returns the range of positions that the plan computes for each request."""
        plan = self.scheduler.schedule()
        cached, counts = plan.scheduled_cached_reqs, plan.num_scheduled_tokens
        starts = {new.req_id: new.num_computed_tokens for new in plan.scheduled_new_reqs}
        starts |= zip(cached.req_ids, cached.num_computed_tokens, strict=True)
        ranges = {name: range(starts[name], starts[name] + counts[name]) for name in starts}
        requests = self.scheduler.requests
        self.encoded.update(plan.scheduled_encoder_inputs)
        sampled = [[1] * (ranges[name].stop >= requests[name].num_tokens) for name in starts]
        results = call(
            ModelRunnerOutput,
            req_ids=list(starts),
            req_id_to_index={name: index for index, name in enumerate(starts)},
            sampled_token_ids=sampled,
            logprobs=None,
            prompt_logprobs_dict={},
            pooler_output=[],
        )
        self.in_flight.append((plan, results))
        if len(self.in_flight) == self.depth:
            self.scheduler.update_from_output(*self.in_flight.popleft())
        return ranges

    def stalls(self):
        steps = [self.step() for _ in range(100)]
        left = self.scheduler.get_num_unfinished_requests()
        return not any(steps[-50:]) and left and f"{left} unfinished, and every plan is empty"


def preemption(policy, overlap=False, images=()):
    """`long` is given its last chunk and then preempted in the same step, for `urgent`."""
    engine = Engine(8, 128, overlap, policy=policy, long_prefill_token_threshold=32)
    engine.add("long", [2] * 96, images=images, size=16, priority=1)
    engine.add("small", [3], max_tokens=3)
    steps = [engine.step()]
    engine.add("urgent", [4] * 16, max_tokens=2)
    steps += [engine.step() for _ in range(12)]
    computed = {position for step in steps for position in step.get("long", ())}
    assert not engine.scheduler.has_unfinished_requests()
    if images:
        return "long" not in engine.encoded and "its image is computed, and was never encoded"
    skipped = sorted(set(range(96)) - computed)
    return skipped and f"it finishes, and no step computed positions {skipped[0]}-{skipped[-1]}"


def reset_during_prefill():
    engine = Engine(tokens=64, overlap=True)
    if "reset_running_requests" not in inspect.signature(Scheduler.reset_prefix_cache).parameters:
        return None
    engine.add("a", [2] * 100)
    engine.step()
    assert engine.scheduler.reset_prefix_cache(reset_running_requests=True)
    return engine.stalls()


def waited_beside_its_image():
    """`b` looks up the image that `a` computes, gets no blocks, and later hits past that image."""
    engine = Engine(34, 384, long_prefill_token_threshold=128)
    engine.add("filler", [3] * 410, max_tokens=2)
    for _ in range(4):
        engine.step()
    engine.add("a", [2] * 260, images=[0])
    engine.add("b", [2] * 520, images=[0, 256])
    return engine.stalls()


def two_images_wait(threshold):
    engine = Engine(disable_chunked_mm_input=True, long_prefill_token_threshold=threshold)
    for name in "ab":
        engine.add(name, [2] * 300, images=[10])
    return engine.stalls()


def starved_by_a_waiting_image(threshold):
    """`a` keeps its blocks while it waits. In the rest, `b` and `c` undo each other's work."""
    settings = {"long_prefill_token_threshold": threshold, "scheduler_reserve_full_isl": False}
    engine = Engine(40, overlap=True, async_scheduling_depth=3, **WHOLE, **settings)
    engine.add("a", [2] * 500, images=[200])
    engine.add("b", [3] * 500)
    engine.add("c", [4] * 500)
    steps = [engine.step() for _ in range(500)]
    left = engine.scheduler.get_num_unfinished_requests()
    return left and any(steps[-50:]) and f"{left} unfinished, and the same chunks come for ever"


def image_is_split(images, **settings):
    engine = Engine(tokens=384, disable_chunked_mm_input=True, **settings)
    engine.add("other", [3], max_tokens=9)
    engine.add("a", [2] * 600, images=images)
    ends = [step["a"].stop for step in (engine.step() for _ in range(20)) if "a" in step]
    inside = [end for end in ends for offset in images if offset < end < offset + IMAGE]
    return inside and f"a step ends at {inside[0]}, inside an image"


def eagle_waits(images, tokens, **settings):
    engine = Engine(tokens=tokens, drafter="eagle", **settings)
    engine.add("a", [2] * 600, images=images)
    return engine.stalls()


def padded_hit(**settings):
    """A hit leaves one token, which the scheduler pads with 4 drafts."""
    engine = Engine(drafter="ngram", drafts=4, **settings)
    engine.add("first", [2] * 17)
    assert not engine.stalls()
    engine.add("again", [2] * 17)
    engine.add("too", [2] * 17)
    return engine.stalls()


WHOLE = {"disable_chunked_mm_input": True}
CASES = {
    "control: preemption, first come first served": lambda: preemption("fcfs"),
    "preemption by priority": lambda: preemption("priority"),
    "preemption by priority, async": lambda: preemption("priority", overlap=True),
    "preemption by priority, with an image": lambda: preemption("priority", images=[80]),
    "a reset in the middle of a prompt, async": reset_during_prefill,
    "a request that waited for blocks beside its image": waited_beside_its_image,
    "control: whole images within the chunk limit": lambda: two_images_wait(IMAGE + 10),
    "whole images over the chunk limit": lambda: two_images_wait(128),
    "control: requests beside a whole image": lambda: starved_by_a_waiting_image(IMAGE + 10),
    "requests beside a whole image over the limit": lambda: starved_by_a_waiting_image(128),
    "control: adjacent whole images": lambda: image_is_split([10, 266]),
    "adjacent whole images, EAGLE": lambda: image_is_split([10, 266], drafter="eagle"),
    "a whole image that starts a chunk": lambda: image_is_split(
        [0], long_prefill_token_threshold=128
    ),
    "control: a whole image, EAGLE": lambda: eagle_waits([10], 2 * IMAGE, **WHOLE),
    "a whole image as large as the step, EAGLE": lambda: eagle_waits([10], IMAGE, **WHOLE),
    "adjacent images that fill the encoder cache, EAGLE": lambda: eagle_waits([10, 266], 384),
    "control: a padded hit": padded_hit,
    "a padded hit over the chunk limit": lambda: padded_hit(long_prefill_token_threshold=4),
    "a padded hit over the step's budget": lambda: padded_hit(tokens=4),
}

if __name__ == "__main__":
    print(f"vLLM {vllm.__version__}")
    for title, case in CASES.items():
        try:
            fault = case()
        except (AssertionError, KeyError) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if place.filename == __file__:
                raise
            fault = f"{type(error).__name__} in {place.name}()"
        print(f"WRONG {title}: {fault}" if fault else f"ok    {title}")
