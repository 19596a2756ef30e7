"""Our prefix cache beside vLLM's `KVCacheManager`, in CPU time and in one run.

.engines/vllm-0.35.0/bin/python benchmarks/prefix_speed.py TRACE
"""

import gc
import io
import json
import subprocess
import sys
import time
import timeit
import tracemalloc
from functools import partial
from pathlib import Path

import click
import numpy as np
from prefix_engines import Vllm, VllmHybrid
from prefix_scaling import scaling_rows
from prefix_tensors import tensor_rows
from prefix_work import (
    Ours,
    OursBatched,
    OursHybrid,
    decoding,
    first_prompts,
    full,
    on_full_pools,
    replay,
    row,
    show,
    timed,
    tokens,
)

MILLION = 1_000_000
Adaptive = partial(Ours, policy="adaptive")


def trace_rows(trace, count, sglang):
    prompts = first_prompts(trace, count)
    count, work = len(prompts), partial(replay, prompts=prompts)
    for blocks in (65_535, 1_048_575, 262_143):
        with_xxhash = [partial(Vllm, blocks, "xxhash")] if blocks == 262_143 else []
        engines = (partial(each, blocks) for each in (Ours, Adaptive, Vllm))
        ours, adaptive, theirs, *fastest = timed(work, *engines, *with_xxhash)
        title = f"Trace, {blocks:,} blocks, {hit_tokens(ours):,} tokens hit"
        yield row(title, ours, theirs, count, "request")
        title = f"The same, ours with `adaptive`, which hit {hit_tokens(adaptive):,}"
        yield row(title, (adaptive[0], None), (theirs[0], None), count, "request")
    yield row("The same with `lru`, vLLM with xxhash", ours, *fastest, count, "request")
    if sglang:
        command = [sglang, Path(__file__).with_name("prefix_sglang.py"), str(blocks)]
        np.savez(packed := io.BytesIO(), *prompts)
        run = partial(subprocess.check_output, command, input=packed.getvalue())
        outputs = [run().splitlines()[-1] for _ in range(3)]
        peer = min(map(json.loads, outputs), key=lambda each: each["seconds"])
        title = f"The same, against SGLang {peer['version']}, which hit {peer['hit_tokens']:,}"
        yield row(title, (ours[0], None), (peer["seconds"], None), count, "request")
    lists = [prompt.tolist() for prompt in prompts[: count // 3]]
    work = partial(replay, prompts=lists)
    gc.freeze()
    ours, theirs = timed(work, partial(Ours, blocks), partial(Vllm, blocks))
    yield row("Its first third, both given lists", ours, theirs, len(lists), "request")


def hit_tokens(timing):
    return sum(hit for hit, _ in timing[1])


def synthetic_rows():
    singly, batched, theirs = on_full_pools(decoding(256, 48, 2000), Ours, OursBatched, Vllm)
    yield row("256 requests, 48 in and 2,000 out, a call a token", singly, theirs, 512_000, "token")
    yield row("The same, one batched call a step", batched, theirs, 512_000, "token")
    timings = on_full_pools(decoding(256, 2000, 48), Ours, Vllm)
    yield row("256 requests, 2,000 in and 48 out", *timings, 256, "request")
    work = partial(replay, prompts=list(tokens(5000, 64)))
    yield row("64-token prompts", *on_full_pools(work, Ours, Vllm), 5000, "request")


def hybrid_rows(trace):
    prompts = first_prompts(trace, 500)
    engines = (OursHybrid, VllmHybrid, partial(VllmHybrid, sparse_windows=True))
    ours, dense, sparse = timed(
        partial(replay, prompts=prompts), *(partial(each, 262_143) for each in engines)
    )
    title = (
        f"Hybrid: the trace's first {len(prompts)}, 262,143 blocks, {hit_tokens(ours):,} tokens hit"
    )
    yield row(title, ours, dense, len(prompts), "request")
    title = f"The same, vLLM with sparse windows, which hit {hit_tokens(sparse):,}"
    yield row(title, (ours[0], None), (sparse[0], None), len(prompts), "request")
    timings = on_full_pools(decoding(64, 48, 2000), OursHybrid, VllmHybrid)
    yield row(
        "Hybrid: 64 requests, 48 in and 2,000 out, a call a token", *timings, 128_000, "token"
    )
    timings = on_full_pools(decoding(128, 2000, 48), OursHybrid, VllmHybrid)
    yield row("Hybrid: 128 requests, 2,000 in and 48 out", *timings, 128, "request")


def weigh(engine_class, num_blocks, turnovers=1):
    """The bytes a block, and the seconds of a full collection."""
    gc.collect()
    gc.freeze()
    tracemalloc.start()
    _engine = full(engine_class, num_blocks, turnovers)
    size = tracemalloc.get_traced_memory()[0] / num_blocks
    tracemalloc.stop()
    return size, min(timeit.repeat(gc.collect, number=1, timer=time.process_time))


def memory_rows():
    (ours, our_pause), (theirs, their_pause) = weigh(Ours, MILLION), weigh(Vllm, MILLION)
    for title, size in (
        ("Memory a block, of 1,000,000", ours),
        ("Ours with `adaptive`, of 65,536, turned over 17 times", weigh(Adaptive, 65_536, 17)[0]),
    ):
        yield title, f"{size:.0f} bytes", f"{theirs:.0f} bytes", f"{theirs / size:.1f}"
    shown = (f"{1e3 * pause:.3f} ms" for pause in (our_pause, their_pause))
    yield "A full collection, 1,000,000 blocks", *shown, f"{their_pause / our_pause:,.0f}"


PARTS = ("trace", "synthetic", "hybrid", "memory", "scaling", "tensors")


@click.command()
@click.argument("trace", type=click.Path(exists=True, path_type=Path))
@click.option("--requests", default=3000, show_default=True, help="How many of the trace.")
@click.option("--sglang", type=click.Path(exists=True), help="A Python that imports SGLang.")
@click.option("--only", multiple=True, type=click.Choice(PARTS), help="May be repeated.")
def main(trace, requests, sglang, only):
    """Print the tables of docs/library/performance.md. TRACE is Mooncake's conversation trace."""
    print(f"Python {sys.version.split()[0]}, vLLM {sys.modules['vllm'].__version__}\n")
    gc.collect()
    gc.freeze()
    wanted = only or PARTS
    peers = {
        "trace": trace_rows(trace, requests, sglang),
        "synthetic": synthetic_rows(),
        "hybrid": hybrid_rows(trace),
        "memory": memory_rows(),
    }
    if chosen := [rows for part, rows in peers.items() if part in wanted]:
        headers = ("Work", "Ours", "Peer", "Ratio")
        show(headers, (each for rows in chosen for each in rows))
    if "tensors" in wanted:
        show(("Work", "Ours", "One copy", "Ratio"), tensor_rows())
    if "scaling" in wanted:
        show(("Work", "Small", "Large", "Ratio"), scaling_rows())


if __name__ == "__main__":
    main()
