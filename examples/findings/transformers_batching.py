"""Five ways to stop the batch loop of transformers 5.25.1 to 5.27.1, without cachelaw.

5.27.1 has all but `ask_twice`. The model is tiny and has random weights. Pages have their
default size, 256 tokens.
"""

import inspect
import os
from types import SimpleNamespace
from unittest.mock import patch

os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""  # No GPU is needed.

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig, LlamaConfig, LlamaForCausalLM
from transformers.generation.continuous_batching.cache import PagedAttentionCache
from transformers.generation.continuous_batching.continuous_api import ContinuousBatchProcessor
from transformers.generation.continuous_batching.distributed import DistributedHelper
from transformers.generation.continuous_batching.requests import RequestState
from transformers.generation.continuous_batching.scheduler import FIFOScheduler

PAGE = 256
MODEL = LlamaConfig(
    vocab_size=8, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1
)


def settings(**more):
    return ContinuousBatchingConfig(
        num_blocks=16, max_batch_tokens=2 * PAGE, max_memory_percent=0.5, **more
    )


def cancel_in_flight(length):
    """Asynchronous batching schedules batch N+1, and so cancels, before it updates batch N.

    It needs an accelerator. So the calls are made here, in the order of its loop.
    """
    cpu = torch.device("cpu")
    layout = {0: [(torch.Size((1, 1, 1, 16)), torch.float16, cpu)] * 2}  # Of keys and values.
    if "distributed_helper" in inspect.signature(PagedAttentionCache).parameters:  # 5.25.1
        layout = DistributedHelper(None, None)
    cache = PagedAttentionCache(MODEL, settings(), cpu, layout)
    scheduler = FIFOScheduler(cache, None, 8)
    scheduler.add_waiting_request(RequestState("request", [1] * length, max_new_tokens=9))
    batch, *_ = scheduler.schedule_batch(cache.max_batch_tokens, cache.max_tokens_read)
    scheduler.set_request_cancellation("request")  # `cancel_request`, while batch N runs.
    scheduler.clear_cancelled_requests()  # `prepare_next_batch`, for batch N+1.
    processor = SimpleNamespace(
        cache=cache,
        scheduler=scheduler,
        use_async_batching=True,
        inputs_and_outputs=SimpleNamespace(prepare_batch_update=lambda: (batch, [2], None)),
    )
    try:
        ContinuousBatchProcessor.update_batch(processor)  # For batch N.
    except KeyError as error:
        return repr(error)
    return None


def ask_twice(length, **more):
    """Two sequences of a prompt, and then the same again. Only the public interface is used."""
    generation = GenerationConfig(
        max_new_tokens=2, do_sample=True, num_return_sequences=2, eos_token_id=-1
    )
    with LlamaForCausalLM(MODEL).continuous_batching_context_manager(
        generation, continuous_batching_config=settings(**more)
    ) as manager:
        for _ in range(2):
            manager.add_request([1] * length)
            for _ in range(2):
                result = manager.get_result(timeout=120)
                if result is None or result.error:
                    return result.error if result else "no answer"
    return None


def late_pair(length):
    """Every prompt has two sequences, so its last token is held back for the fork. A prompt of one
    token is then in the batch with none. The batch has more requests than tokens, and takes an
    old batch's `logits_indices` for those beyond. Only the public interface is used."""
    generation = GenerationConfig(do_sample=True, num_return_sequences=2, eos_token_id=-1)
    with LlamaForCausalLM(MODEL).continuous_batching_context_manager(
        generation, continuous_batching_config=settings()
    ) as manager:
        with manager.pause():
            manager.add_request([1] * 9, "short", max_new_tokens=2)
            manager.add_request([2] * 9, "long", max_new_tokens=3 * PAGE)
        for _ in range(2):
            manager.get_result(timeout=120)
        with manager.pause():
            for _ in range(2):
                manager.add_request([3] * length, max_new_tokens=2)
        return manager.get_result(timeout=120).error


def crowd(num_blocks, cancels):
    """Two requests outgrow a page, so with three pages the second is preempted. Then the first
    ends, or is cancelled. Only the public interface is used."""
    generation = GenerationConfig(do_sample=False, eos_token_id=-1)
    limits = ContinuousBatchingConfig(num_blocks=num_blocks, max_batch_tokens=2 * PAGE)
    with LlamaForCausalLM(MODEL).continuous_batching_context_manager(
        generation, continuous_batching_config=limits
    ) as manager:
        with manager.pause():
            manager.add_request([1] * PAGE, "first", max_new_tokens=PAGE, streaming=True)
            manager.add_request([2] * PAGE, "second", max_new_tokens=PAGE)
        while result := manager.get_result(timeout=20):
            if result.request_id == "second":
                return result.error
            if cancels and len(result.generated_tokens) == 5:
                manager.cancel_request("first")
        manager.stop(hard_stop=True)
    return "the second request got nothing for 20 s"


def offload(*sizes):
    """Requests of these many blocks are each offered to a host pool of 6, and then leave it.

    One that does not fit should be computed again instead. Pinning needs an accelerator, so the
    pool is not pinned.
    """
    empty, block_bytes = torch.empty, 2 * 16 * 4 * PAGE
    limits = settings(cpu_offload_space=6 * block_bytes / 2**30)
    manager = LlamaForCausalLM(MODEL).init_continuous_batching(continuous_batching_config=limits)
    with patch("torch.empty", lambda *shape, pin_memory=False, **more: empty(*shape, **more)):
        host = manager._get_batch_processor().offloading_manager
    for size in sizes:
        state = RequestState("request", [1])
        try:
            host._offload_to_cpu([state], {"request": {"full_attention": list(range(size))}})
        except ValueError as error:
            return repr(error)
        host.free_request_cpu_cache(state)
    return None


def show(case, error):
    print(f"{'FAULT' if error else 'ok   '} {case}{f': {error}' if error else ''}")


torch.manual_seed(0)
show("cancelled in a step that fills no page", cancel_in_flight(PAGE - 1))
show("cancelled in a step that fills a page", cancel_in_flight(PAGE))
show("two sequences, the hit leaves two tokens", ask_twice(PAGE + 2))
show("two sequences, sharing is off", ask_twice(PAGE + 1, allow_block_sharing=False))
show("two sequences, the hit leaves one token", ask_twice(PAGE + 1))
show("the first of two ends, after a preemption", crowd(3, cancels=False))
show("the first of two is cancelled, with no preemption", crowd(8, cancels=True))
show("the first of two is cancelled, after a preemption", crowd(3, cancels=True))
show("too large for the host pool", offload(9))
show("too large for the host pool, which another has used", offload(3, 9))
show("two late prompts of two tokens, with two sequences each", late_pair(2))
show("two late prompts of one token, with two sequences each", late_pair(1))
