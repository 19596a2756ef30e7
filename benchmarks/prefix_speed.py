"""Our prefix cache beside vLLM's `KVCacheManager`, in CPU time and in one run.

.engines/vllm-0.35.0/bin/python benchmarks/prefix_speed.py TRACE
"""

import gc
import json
import subprocess
import sys
import time
import timeit
import tracemalloc
from functools import partial
from itertools import islice
from pathlib import Path

import click
import numpy as np
from prefix_engines import (
    BLOCK_SIZE,
    Ours,
    OursBatched,
    OursHybrid,
    Vllm,
    VllmHybrid,
    generate,
    replay,
)
from prefix_scaling import scaling_rows
from prefix_tensors import tensor_rows

from cachelaw.simulation.lines import open_trace
from cachelaw.simulation.prompts import read_prompts

MILLION, REPEATS = 1_000_000, 3
rng = np.random.default_rng(0)


def tokens(*shape):
    return rng.integers(0, 128_000, shape, dtype=np.int32)


def full(engine_class, num_blocks):
    """A pool that is full of cached blocks, as in a server, so that every allocation evicts."""
    engine, filler = engine_class(num_blocks), np.random.default_rng(1)
    for _ in range(num_blocks // 125):
        request, _ = engine.admit(filler.integers(0, 128_000, 125 * BLOCK_SIZE, dtype=np.int32))
        engine.release(request)
    return engine


def timed(work, *engines):
    """Each engine's least CPU time, and its results. They take turns, so that a slow spell of the
    machine falls on all alike. The collector is on, but spared the imported modules."""
    best = [(float("inf"), None)] * len(engines)
    for _ in range(REPEATS):
        for index, new_engine in enumerate(engines):
            engine = new_engine()
            gc.collect()
            started = time.process_time()
            results = work(engine)
            seconds = min(time.process_time() - started, best[index][0])
            best[index] = seconds, [(h, np.asarray(t, np.int32).tobytes()) for h, t in results]
            del engine, results
    return best


def row(title, target, ours, theirs, count, unit):
    (our_time, our_results), (their_time, their_results) = ours, theirs
    if our_results != their_results:
        raise SystemExit(f"{title}: the hits or the block tables differ")
    times = [f"{1e6 * seconds / count:,.2f} µs a {unit}" for seconds in (our_time, their_time)]
    return title, *times, f"{their_time / our_time:.1f}", target


def trace_rows(trace, count, sglang):
    with open_trace(trace) as file:
        prompts = list(islice(read_prompts(file), count))
    count, work = len(prompts), partial(replay, prompts=prompts)
    for blocks in (65_535, 1_048_575, 262_143):
        with_xxhash = [partial(Vllm, blocks, "xxhash")] if blocks == 262_143 else []
        ours, theirs, *fastest = timed(
            work, partial(Ours, blocks), partial(Vllm, blocks), *with_xxhash
        )
        title = f"Trace, {blocks:,} blocks, {sum(hit for hit, _ in ours[1]):,} tokens hit"
        yield row(title, "25", ours, theirs, count, "request")
    yield row("The same, vLLM with xxhash", "", ours, *fastest, count, "request")
    if sglang:
        script = Path(__file__).with_name("prefix_sglang.py")
        command = [sglang, script, trace, str(count), str(blocks)]
        outputs = [subprocess.check_output(command).splitlines()[-1] for _ in range(REPEATS)]
        peer = min(map(json.loads, outputs), key=lambda each: each["seconds"])
        title = f"The same, against SGLang {peer['version']}, which hit {peer['hit_tokens']:,}"
        yield row(title, "", (ours[0], None), (peer["seconds"], None), count, "request")
    lists = [prompt.tolist() for prompt in prompts[: count // 3]]
    work = partial(replay, prompts=lists)
    gc.freeze()
    ours, theirs = timed(work, partial(Ours, blocks), partial(Vllm, blocks))
    yield row("Its first third, both given lists", "", ours, theirs, len(lists), "request")


def on_full_pools(work, *classes):
    return timed(work, *(partial(full, each, 40_000) for each in classes))


def synthetic_rows():
    work = partial(generate, prompts=tokens(256, 48), steps=tokens(2000, 256))
    singly, batched, theirs = on_full_pools(work, Ours, OursBatched, Vllm)
    title = "256 requests, 48 in and 2,000 out, a call a token"
    yield row(title, "15", singly, theirs, 512_000, "token")
    yield row("The same, one batched call a step", "40", batched, theirs, 512_000, "token")
    work = partial(generate, prompts=tokens(256, 2000), steps=tokens(48, 256))
    title = "256 requests, 2,000 in and 48 out"
    yield row(title, "15", *on_full_pools(work, Ours, Vllm), 256, "request")
    work = partial(replay, prompts=list(tokens(5000, 64)))
    yield row("64-token prompts", "3", *on_full_pools(work, Ours, Vllm), 5000, "request")


def hybrid_rows(trace):
    with open_trace(trace) as file:
        prompts = list(islice(read_prompts(file), 500))
    engines = (OursHybrid, VllmHybrid, partial(VllmHybrid, sparse_windows=True))
    ours, dense, sparse = timed(
        partial(replay, prompts=prompts), *(partial(each, 262_143) for each in engines)
    )
    hits = [sum(hit for hit, _ in results) for _, results in (ours, sparse)]
    title = f"Hybrid: the trace's first {len(prompts)}, 262,143 blocks, {hits[0]:,} tokens hit"
    yield row(title, "", ours, dense, len(prompts), "request")
    title = f"The same, vLLM with sparse windows, which hit {hits[1]:,}"
    yield row(title, "", (ours[0], None), (sparse[0], None), len(prompts), "request")
    work = partial(generate, prompts=tokens(64, 48), steps=tokens(2000, 64))
    title = "Hybrid: 64 requests, 48 in and 2,000 out, a call a token"
    yield row(title, "", *on_full_pools(work, OursHybrid, VllmHybrid), 128_000, "token")
    work = partial(generate, prompts=tokens(128, 2000), steps=tokens(48, 128))
    title = "Hybrid: 128 requests, 2,000 in and 48 out"
    yield row(title, "", *on_full_pools(work, OursHybrid, VllmHybrid), 128, "request")


def memory_rows():
    sizes, pauses = [], []
    for engine_class in (Ours, Vllm):
        gc.collect()
        gc.freeze()
        tracemalloc.start()
        engine = full(engine_class, MILLION)
        sizes.append(tracemalloc.get_traced_memory()[0] / MILLION)
        tracemalloc.stop()
        pauses.append(min(timeit.repeat(gc.collect, number=1, timer=time.process_time)))
        del engine
    ratio = f"{sizes[1] / sizes[0]:.1f}"
    yield (
        "Memory a block, of 1,000,000",
        *(f"{size:.0f} bytes" for size in sizes),
        ratio,
        "100 bytes",
    )
    shown = (f"{1e3 * pause:.3f} ms" for pause in pauses)
    yield "A full collection at that size", *shown, f"{pauses[1] / pauses[0]:,.0f}", "100"


def show(headers, rows):
    print("| " + " | ".join(headers) + " |\n|" + " --- |" * len(headers))
    for each in rows:
        print("| " + " | ".join(each) + " |", flush=True)
    print()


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
        headers = ("Work", "Ours", "Peer", "Ratio", "Target")
        show(headers, (each for rows in chosen for each in rows))
    if "tensors" in wanted:
        show(("Work", "Ours", "One copy", "Ratio"), tensor_rows())
    if "scaling" in wanted:
        show(("Work", "Small", "Large", "Ratio"), scaling_rows())


if __name__ == "__main__":
    main()
