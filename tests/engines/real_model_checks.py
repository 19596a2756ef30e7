"""Run by vLLM's Python: a real model on the vLLM that `engine` checks gives transformers' tokens.

So the stand-ins for its ops are right for more than the exact model.
"""

# ruff: noqa: E402

import importlib

from huggingface_hub import snapshot_download

MODEL = snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]
)
importlib.import_module("cachelaw.engines.vllm.whole.start")

import torch
from transformers import AutoModelForCausalLM
from vllm import LLM, SamplingParams
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionImpl

from cachelaw.engines.vllm.whole.attention import ExactBackend, rows_of

TOKENS = 10
STEM = "The capital of France is Paris. The capital of Italy is Rome. The capital of "
PROMPTS = [STEM + each for each in ("Spain", "Japan", "the Moon", "ancient Egypt")]


class Softmax(AttentionImpl):
    def __init__(self, num_heads, head_size, scale, num_kv_heads, *_, **__):
        self.scale = scale

    def forward(self, layer, query, key, value, cache, batch, output, **_):
        size, begin = cache.shape[2], 0
        slots = batch.slot_mapping
        cache[slots // size, :, slots % size] = torch.cat([key, value], -1)
        for row in rows_of(batch):
            part, end = slice(begin, begin := begin + row.count), row.start + row.count
            kv = cache[row.table].transpose(0, 1).flatten(1, 2)[:, :end]
            causal = torch.ones(row.count, end, dtype=torch.bool).tril(row.start)
            output[part] = torch.nn.functional.scaled_dot_product_attention(
                query[part].transpose(0, 1), *kv.chunk(2, -1), causal, enable_gqa=True
            ).transpose(0, 1)
        return output


class Backend(ExactBackend):
    get_impl_cls = staticmethod(lambda: Softmax)


type(current_platform).get_attn_backend_cls = classmethod(lambda *_, **__: "__main__.Backend")
engine = LLM(
    MODEL,
    dtype="float32",
    enforce_eager=True,
    kernel_config={"enable_jit_warmup": False},
    compilation_config={"custom_ops": ["none"]},
    kv_cache_memory_bytes=2**24,
    block_size=4,
    num_gpu_blocks_override=11,
    max_model_len=40,
    max_num_batched_tokens=16,
    max_num_seqs=4,
    disable_log_stats=False,
)
greedy = SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True)
outputs = engine.generate(PROMPTS, greedy, use_tqdm=False)
counts = {each.name: getattr(each, "value", None) for each in engine.get_metrics()}
assert counts["vllm:prefix_cache_hits"] > 0 < counts["vllm:num_preemptions"], counts

reference = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
for each in outputs:
    tokens = [*each.outputs[0].token_ids]
    logits = reference(torch.tensor([each.prompt_token_ids + tokens])).logits[0]
    assert logits[-TOKENS - 1 : -1].argmax(-1).tolist() == tokens, each
print(f"{len(outputs)} answers agree, with {counts['vllm:num_preemptions']} preemptions")
