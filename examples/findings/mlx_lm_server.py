"""Faults of mlx-lm's server, without cachelaw. Run it with release 0.32.2.

The models are mlx-lm's own, small and with random weights. Decoding is greedy, so a prompt must get
the same answer whatever was asked before it, and with or without a draft model.
"""

import logging
import os
import sys
from argparse import Namespace

import mlx.core as mx

mx.set_default_device(mx.cpu)
mx.disable_compile()  # On a CPU it would need a C++ compiler.

import tokenizers  # noqa: E402
from mlx_lm import server  # noqa: E402
from mlx_lm.models import cache, llama, llama4  # noqa: E402
from mlx_lm.tokenizer_utils import TokenizerWrapper  # noqa: E402
from transformers import PreTrainedTokenizerFast  # noqa: E402

SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "head_dim": 16}
SHAPE |= {"num_hidden_layers": 4, "rms_norm_eps": 1e-5, "vocab_size": 100}
LLAMA = SHAPE | {"model_type": "llama", "tie_word_embeddings": False}
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"] * 2}
LLAMA4 = SHAPE | {
    "model_type": "llama4",
    "attention_chunk_size": 8,
    "attention_bias": False,
    "interleave_moe_layer_step": 5,
    "num_experts_per_tok": 1,
    "num_local_experts": 1,
    "intermediate_size_mlp": 32,
    "max_position_embeddings": 512,
    "num_key_value_heads": 2,
    "rope_scaling": None,
    "rope_theta": 1e4,
    "use_qk_norm": False,
}

words = {str(n): n for n in range(100)} | {"end": 100}
plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "0"))
plain.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
TOKENIZER = TokenizerWrapper(PreTrainedTokenizerFast(tokenizer_object=plain, eos_token="end"))


def load(name, return_config=False, **_options):
    """In place of reading weights from a folder."""
    mx.random.seed(name.endswith("draft"))
    if name == "llama4":
        model = llama4.Model(llama4.ModelArgs(text_config=LLAMA4, model_type="llama4"))
    else:
        model = llama.Model(llama.ModelArgs(**LLAMA, **(WINDOWS if "windows" in name else {})))
    return (model, TOKENIZER, {}) if return_config else (model, TOKENIZER)


def last_answer(model, prompts, draft=None):
    """Send prompts to a new server, one after another. Each is tokens and a length of answer."""
    flags = Namespace(
        model=model,
        draft_model=draft,
        adapter_path=None,
        trust_remote_code=False,
        chat_template="",
        use_default_chat_template=False,
        prompt_cache_bytes=None,
        decode_concurrency=32,
        prompt_concurrency=8,
        prefill_step_size=2048,
        kv_bits=None,
        kv_group_size=64,
        quantized_kv_start=0,
    )
    generator = server.ResponseGenerator(server.ModelProvider(flags), cache.LRUPromptCache())
    try:
        for tokens, length in prompts:
            request = server.CompletionRequest("text", " ".join(map(str, tokens)), [], None, None)
            arguments = server.GenerationArguments(
                server.ModelDescription(model, "default_model", None),
                server.SamplingArguments(0.0, 1.0, 0, 0.0, 0.0, 0.0),
                server.LogitsProcessorArguments(None, 0.0, 20, 0.0, 20, 0.0, 20),
                *([], length, 3, False, 0, None, None),
            )
            answer = [each.token for each in generator.generate(request, arguments)[1]]
        return answer
    except (RuntimeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"
    finally:
        generator.stop_and_join()


def compare(what, right, got):
    print(f"ok {what}" if got == right else f"FAULT {what}: {got}, where {right} is right")


server.load = load
logging.disable(logging.ERROR)
long = list(range(1, 25))

short = ([*long[:3], 99], 4)
compare(
    "a chunked layer is trimmed to before what it has kept",
    last_answer("llama4", [short]),
    last_answer("llama4", [(long, 2), short]),
)
carried_on = (long + last_answer("llama", [(long, 2)]), 4)
compare(
    "a prompt that is all of a cached entry",
    last_answer("llama", [carried_on]),
    last_answer("llama", [(long, 2), carried_on]),
)
compare(
    "the same prompt again, with a draft model",
    last_answer("llama", [(long[:3], 8)], "draft"),
    last_answer("llama", [(long[:3], 8)] * 2, "draft"),
)
compare(
    "rejected drafts in a window that has filled",
    last_answer("windows", [(long[:4], 16)]),
    last_answer("windows", [(long[:4], 16)], "windows draft"),
)
# In a batch, a short request follows a long one through prefill steps of 8, 1 and 4 tokens.
model = load("windows")[0]
short_prompt = long[:6]
batch = mx.array([long[:13], [0] * 7 + short_prompt])
batched = [
    cache.BatchRotatingKVCache(8, [0, 7]) if "sliding" in kind else cache.BatchKVCache([0, 7])
    for kind in WINDOWS["layer_types"]
]
for start, end in ((0, 8), (8, 9), (9, 13)):
    logits = model(batch[:, start:end], cache=batched)
error = mx.abs(logits[1] - model(mx.array([short_prompt]))[0, -4:]).max().item()
print("FAULT" if error > 1e-3 else "ok", f"a chunk after a step of one token is off by {error:.2g}")

sys.stdout.flush()
os._exit(0)  # MLX aborts at exit if threads that have used it are gone.
