"""Replaying prompts through a prefix cache."""

from collections import deque
from dataclasses import dataclass

from cachelaw.simulation.workload import Workload
from cachelaw_impl.prefix import PrefixCache


@dataclass
class Run:
    blocks: int
    requests: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    too_long: int = 0
    """Prompts larger than the whole pool. They count as misses."""


def replay(workload: Workload, blocks: int, in_flight: int) -> Run:
    """Held requests leave, the oldest first, to keep their number and to make room."""
    run = Run(blocks, workload.requests, workload.prompt_tokens)
    cache, held = PrefixCache(blocks, workload.block_size), deque[int]()
    for request, prompt in enumerate(workload.prompts()):
        if prompt.length > blocks * workload.block_size:
            run.too_long += 1
            continue
        if len(held) == in_flight:
            cache.release(held.popleft())
        tokens = prompt.tokens()
        while (allocation := cache.admit(request, tokens)) is None:
            cache.release(held.popleft())
        held.append(request)
        run.hit_tokens += allocation.hit_tokens
    return run
