"""The work of the prefix benchmarks, our cache's way of doing it, and how it is timed.

An engine returns the hits and block tables that it arrived at, so that they can be compared.
"""

import gc
import itertools
import time
from collections import deque
from functools import partial

import numpy as np

from cachelaw.simulation.lines import open_trace
from cachelaw.simulation.prompts import read_prompts
from cachelaw_impl.prefix import PrefixCache

BLOCK_SIZE = 16
IN_FLIGHT = 16
WINDOWS = (None, 1024)
rng = np.random.default_rng(0)


class Ours:
    def __init__(self, num_blocks, new_cache=PrefixCache, **options):
        self.cache = new_cache(num_blocks, BLOCK_SIZE, **options)
        self.names = itertools.count()
        self.table, self.release = self.cache.block_table, self.cache.release

    def admit(self, prompt):
        name = str(next(self.names))
        return name, self.cache.admit(name, prompt).hit_tokens

    def decode(self, requests, steps):
        append = self.cache.append
        for tokens in steps.tolist():
            for request, token in zip(requests, tokens, strict=True):
                append(request, token)


class OursBatched(Ours):
    def decode(self, requests, steps):
        for tokens in steps:
            self.cache.append_batch(requests, tokens)


class OursHybrid(Ours):
    def __init__(self, num_blocks, new_cache=PrefixCache):
        super().__init__(num_blocks, new_cache, windows=WINDOWS)
        self.table = lambda name: [self.cache.block_table(name, g) for g in range(len(WINDOWS))]


def replay(engine, prompts):
    """Prompts only, with a fixed number in flight."""
    held, results = deque(), []
    for prompt in prompts:
        if len(held) == IN_FLIGHT:
            engine.release(held.popleft())
        request, hit = engine.admit(prompt)
        held.append(request)
        results.append((hit, engine.table(request)))
    for request in held:
        engine.release(request)
    return results


def generate(engine, prompts, steps):
    """One batch, from admission to release. `steps` has a row of tokens for each step."""
    requests, hits = zip(*map(engine.admit, prompts), strict=True)
    engine.decode(requests, steps)
    results = list(zip(hits, map(engine.table, requests), strict=True))
    for request in requests:
        engine.release(request)
    return results


def first_prompts(trace, count):
    with open_trace(trace) as file:
        return list(itertools.islice(read_prompts(file), count))


def tokens(*shape):
    return rng.integers(0, 128_000, shape, dtype=np.int32)


def full(engine_class, num_blocks, turnovers=1):
    """A pool that is full of cached blocks, as in a server, so that every allocation evicts."""
    engine, filler = engine_class(num_blocks), np.random.default_rng(1)
    for _ in range(turnovers * num_blocks // 125):
        request, _ = engine.admit(filler.integers(0, 128_000, 125 * BLOCK_SIZE, dtype=np.int32))
        engine.release(request)
    return engine


def timed(work, *engines, repeats=3):
    """Each engine's least CPU time, and its results. They take turns, so that a slow spell of the
    machine falls on all alike. The collector is on, but spared the imported modules."""
    best = [(float("inf"), None)] * len(engines)
    for _ in range(repeats):
        for index, new_engine in enumerate(engines):
            engine = new_engine()
            gc.collect()
            started = time.process_time()
            results = work(engine)
            seconds = min(time.process_time() - started, best[index][0])
            best[index] = seconds, [(h, np.asarray(t, np.int32).tobytes()) for h, t in results]
            del engine, results
    return best


def row(title, ours, theirs, count, unit):
    (our_time, our_results), (their_time, their_results) = ours, theirs
    if our_results != their_results:
        raise SystemExit(f"{title}: the hits or the block tables differ")
    times = [f"{1e6 * seconds / count:,.2f} µs a {unit}" for seconds in (our_time, their_time)]
    return title, *times, f"{their_time / our_time:.{1 if their_time > 2 * our_time else 2}f}"


def on_full_pools(work, *classes, **options):
    return timed(work, *(partial(full, each, 40_000) for each in classes), **options)


def decoding(requests, tokens_in, tokens_out):
    return partial(
        generate, prompts=tokens(requests, tokens_in), steps=tokens(tokens_out, requests)
    )


def show(headers, rows):
    print("| " + " | ".join(headers) + " |\n|" + " --- |" * len(headers))
    for each in rows:
        print("| " + " | ".join(each) + " |", flush=True)
    print()
