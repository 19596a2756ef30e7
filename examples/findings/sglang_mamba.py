"""SGLang 1.0.1 caches a Mamba state under a prefix that is 256 tokens shorter than it has consumed.

This runs its real `Scheduler` and overlap loop on a CPU, without cachelaw, on a model whose state
is the number of tokens that it has consumed. A request keeps a snapshot every 256 tokens, in two
slots in turn. If its very first decode takes one, the slots are not swapped. So the next snapshot
overwrites it, and if that is taken by the step in flight as the answer ends, nothing notes it.
"""

from sglang_loop import STOP, Engine

# isort: split
import torch
from sglang.srt.arg_groups import mamba_hook
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers import io_struct
from sglang.srt.model_executor import forward_context

ENDS_AFTER = 511
restored, reached = [], []


class FalconH1ForCausalLM(torch.nn.Module):
    """SGLang gives a model a cache of states only if it knows the architecture's name."""

    def __init__(self, config, **_):
        super().__init__()
        self.config = config

    def forward(self, input_ids, positions, forward_batch, **_):
        backend = forward_context.get_attn_backend().linear_attn_backend
        plan, states = backend.forward_metadata, backend.state_pool.mamba_cache.temporal[0]
        [slot], is_decode = plan.mamba_cache_indices, forward_batch.forward_mode.is_decode()
        consumed = int(states[slot].max())
        if not is_decode:
            restored.append((int(positions[0]), consumed))
        if forward_batch.mamba_track_mask is not None and forward_batch.mamba_track_mask[0]:
            further = 1 if is_decode else int(forward_batch.mamba_track_aligned_lens()[0])
            states[plan.mamba_track_indices[0]] = consumed + further
        states[slot] = consumed = consumed + len(input_ids)
        reached.append(consumed)
        stops = consumed == ENDS_AFTER and forward_batch.rids == ["stopped"]
        return LogitsProcessorOutput(torch.eye(16)[[STOP if stops else 1]])

    def load_weights(self, weights): ...


def next_request_restores(first, length):
    """The hit of a request that shares the first 300 tokens, and the state that it is given."""
    for name, prompt in ((first, [1] * length), ("next", [1] * 300)):
        engine.send(name, prompt, 1 if name == "next" else 300)
        for _ in range(270):
            engine.turn()
            if name == "aborted" and reached[-1] == ENDS_AFTER:
                io_struct.sock_send(engine.sockets["in"], io_struct.AbortReq(rid=name))
    assert engine.scheduler.flush_cache()
    return restored[-1]


mamba_hook._platform_supports_mamba_cache_extra_buffer = lambda: True  # It does on CUDA.
MAMBA = {"mamba_n_heads": 1, "mamba_d_head": 8, "mamba_d_ssm": 8, "mamba_d_state": 2}
engine = Engine(
    FalconH1ForCausalLM,
    {"model_type": "falcon_h1", "max_position_embeddings": 1024, **MAMBA},
    max_total_tokens=1024,
    max_mamba_cache_size=10,
    mamba_radix_cache_strategy="extra_buffer",
)
for first, length in ("stopped", 254), ("stopped", 255), ("aborted", 254), ("aborted", 255):
    hit, consumed = next_request_restores(first, length)
    verdict = "ok   " if hit == consumed else "FAULT"
    print(f"{verdict} prompt of {length}, {first}: a hit of {hit} has the state after {consumed}")
