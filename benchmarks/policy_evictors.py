"""The cost of evicting a block and adding one: the full scan, vLLM's ordered dict, and ours.

Run it with vLLM 0.4.0: .engines/vllm-0.4.0/bin/python benchmarks/policy_evictors.py
"""

import gc
import statistics
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import click

from cachelaw.engines.vllm.evictors import load
from cachelaw.simulation.output import show_runs
from cachelaw_impl.policy import DeepestLru

Add = Callable[[int, int, int], object]
"""block, time, tokens -> nothing. When the evictor is full, it evicts first."""


def full_scan(capacity: int) -> Add:
    """No release has the scan that the ordered dict replaced, so this is the shortest one."""
    ranks: dict[int, tuple[int, int]] = {}

    def add(block: int, accessed: int, tokens: int) -> None:
        if len(ranks) == capacity:
            del ranks[min(ranks, key=ranks.__getitem__)]
        ranks[block] = accessed, -tokens

    return add


def ordered_dict(capacity: int) -> Add:
    evictor, kind = load("core.evictor").LRUEvictor(), load("block").PhysicalTokenBlock

    def add(block: int, accessed: int, tokens: int) -> None:
        full = evictor.num_blocks == capacity
        reused: Any = evictor.evict() if full else kind(None, block, 16, block, tokens)
        reused.block_hash, reused.last_accessed, reused.num_hashed_tokens = block, accessed, tokens
        evictor.add(reused)

    return add


def ours(capacity: int) -> Add:
    access = DeepestLru[int](capacity).access
    return lambda block, accessed, tokens: access(block, time=accessed, tokens=tokens)


def microseconds(evictor: Callable[[int], Add], blocks: int, sharing: int) -> float:
    """Runs of `sharing` blocks have one time, each deeper than the last, as a request's have.

    The median of five rounds, which are short so as not to wear a long run down.
    """
    add, rounds = evictor(blocks), []
    for block in range(blocks):
        add(block, *divmod(block, sharing))
    count = 3 if evictor is full_scan else blocks // 100 if sharing > 16 else 1000
    for first in range(blocks, blocks + 5 * count, count):
        start = time.perf_counter()
        for block in range(first, first + count):
            add(block, *divmod(block, sharing))
        rounds.append((time.perf_counter() - start) / count)
    return statistics.median(rounds) * 1e6


@click.command()
def main() -> None:
    """Print microseconds for one eviction and one addition."""
    if not version("vllm").startswith("0.4.0"):
        raise click.ClickException("this needs vLLM 0.4.0; build it with ./dev engine vllm 0.4.0")
    gc.freeze()
    cases = [(blocks, 16) for blocks in (1_000, 10_000, 100_000, 1_000_000)]
    cases += [(8_000, sharing) for sharing in (1, 100, 1_000, 8_000)]
    rows = []
    for case in cases:
        costs = (microseconds(evictor, *case) for evictor in (full_scan, ordered_dict, ours))
        rows.append([*(f"{n:,}" for n in case), *(f"{cost:,.1f}" for cost in costs)])
    show_runs(["blocks", "sharing a time", "scan, µs", "ordered dict, µs", "ours, µs"], rows)


if __name__ == "__main__":
    main()
