"""The hit tokens of `adaptive`, as a multiple of those of `lru`.

python benchmarks/prefix_hits.py [TRACE ...]
"""

from collections import deque
from functools import partial
from pathlib import Path

import click
from prefix_traffic import WORKLOADS, tokens_of
from prefix_work import BLOCK_SIZE, IN_FLIGHT, first_prompts

from cachelaw_impl.prefix import PrefixCache

SIZES = tuple(2**power for power in range(14, 21))


def hit_tokens(prompts, num_blocks, policy):
    """As `cachelaw simulate prefix` replays: the oldest request leaves first, also to make room."""
    cache, held, hits = PrefixCache(num_blocks, BLOCK_SIZE, policy=policy), deque(), 0
    for name, prompt in enumerate(prompts):
        if len(held) == IN_FLIGHT:
            cache.release(held.popleft())
        while (allocation := cache.admit(name, prompt)) is None:
            cache.release(held.popleft())
        held.append(name)
        hits += allocation.hit_tokens
    return hits


def generated(workload, seed):
    return [tokens_of(prompt) for prompt in workload(seed)]


@click.command()
@click.argument("traces", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--blocks", "sizes", multiple=True, type=int, default=SIZES, help="May be repeated.")
@click.option("--seed", default=0, show_default=True, help="Of the generated workloads.")
def main(traces, sizes, seed):
    """Print a table of docs/library/eviction.md. Each cell has LRU's hit ratio in brackets."""
    sources = {path.stem: partial(first_prompts, path, None) for path in traces}
    sources |= {each.__name__: partial(generated, each, seed) for each in WORKLOADS}
    print("| Blocks | " + " | ".join(f"{size:,}" for size in sizes) + " |")
    print("|" + " --- |" * (len(sizes) + 1))
    for name, source in sources.items():
        prompts, cells = source(), []
        for size in sizes:
            lru, adaptive = (hit_tokens(prompts, size, policy) for policy in ("lru", "adaptive"))
            cells.append(f"{adaptive / lru:.3f} ({lru / sum(map(len, prompts)):.1%})")
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
