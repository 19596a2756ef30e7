"""Does the cost of a request depend on the size of the pool, or on the shape of the tree?"""

import time

import numpy as np

from cachelaw_impl.prefix import PrefixCache

BLOCK_SIZE, BRANCHES = 16, 4000
rng = np.random.default_rng(0)


def blocks(count):
    return rng.integers(0, 128_000, count * BLOCK_SIZE, dtype=np.int32)


def serve(cache, prompts):
    """Microseconds a request."""
    started = time.process_time()
    for prompt in prompts:
        cache.admit("r", prompt)
        cache.release("r")
    return 1e6 * (time.process_time() - started) / len(prompts)


def churn(num_blocks):
    """Long enough for the whole pool to turn over, so that amortised work is counted."""
    cache = PrefixCache(num_blocks, BLOCK_SIZE)
    serve(cache, [blocks(125) for _ in range(num_blocks // 125)])
    return min(serve(cache, [blocks(125) for _ in range(10_000)]) for _ in range(3))


def wide(branches):
    cache, stem = PrefixCache(100_000, BLOCK_SIZE), blocks(8)
    prompts = [np.concatenate([stem, blocks(4)]) for _ in range(branches)]
    serve(cache, prompts)
    again = [np.append(prompts[each % branches], np.int32(0)) for each in range(BRANCHES)]
    return min(serve(cache, again) for _ in range(3))


def deep(branches):
    """A path of one length, grown turn by turn, each turn leaving a block of the last behind."""
    cache, path = PrefixCache(100_000, BLOCK_SIZE), blocks(BRANCHES + 1)
    for turn in range(1, branches + 1):
        serve(
            cache, [np.concatenate([path[: BRANCHES * turn // branches * BLOCK_SIZE], blocks(1)])]
        )
    return min(serve(cache, [path[: BRANCHES * BLOCK_SIZE + 1]] * 300) for _ in range(3))


def scaling_rows():
    for title, work, sizes in (
        ("A 2,000-token miss, 10,000 or 1,000,000 blocks", churn, (10_000, 1_000_000)),
        ("A hit below a fork of 4 or 4,000 branches", wide, (4, BRANCHES)),
        ("A 64,000-token hit past 4 or 4,000 forks", deep, (4, BRANCHES)),
    ):
        small, large = map(work, sizes)
        yield title, f"{small:.1f} µs", f"{large:.1f} µs", f"{large / small:.2f}"
