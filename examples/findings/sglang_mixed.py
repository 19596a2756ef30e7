"""SGLang 1.0.1 fails a request that fits its pool, for a prompt that it admitted beside it.

This runs its real `Scheduler` with `enable_mixed_chunk` on a CPU, without cachelaw. Admission keeps
room for only a part of what a running answer may still need. In mixed batches that answer grows
with every chunk of a long prompt, until the two have the whole pool. A prompt in mid-chunk is never
retracted, so the answer is aborted with status 500.
"""

from sglang_loop import Engine, Ones


def errors(length):
    engine.send("answer", [3] * 4, 40)
    engine.turn()
    engine.send("prompt", [4] * length, 1)
    for _ in range(60):
        engine.turn()
    assert engine.scheduler.flush_cache()
    return engine.errors()


engine = Engine(
    Ones,
    {"model_type": "llama"},
    disable_overlap_schedule=True,
    max_total_tokens=128,
    enable_mixed_chunk=True,
    chunked_prefill_size=4,
)
for length in (80, 90):
    failed = errors(length)
    print(f"FAULT a prompt of {length}: {failed[0]}" if failed else f"ok    a prompt of {length}")
