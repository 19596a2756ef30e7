"""Replaying a workload through pools of several policies and sizes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cachelaw.simulation.belady import belady_hit_tokens
from cachelaw.simulation.workload import Workload
from cachelaw_impl.policy import Lru
from cachelaw_impl.prefix import POLICY_NAMES, PrefixCache

POLICIES = (*POLICY_NAMES, "belady")
MAX_BLOCKS = 2**26
SHARES = (0.9, 0.99)
"""Of the ceiling. A sweep finds the smallest pool that reaches each."""
PRECISION = 0.02


@dataclass
class Run:
    policy: str
    blocks: int
    host_blocks: int
    requests: int
    prompt_tokens: int
    hit_tokens: int = 0
    """In both tiers."""
    host_hit_tokens: int = 0
    too_long: int = 0
    """Prompts larger than the whole pool. They count as misses."""


class Smallest(NamedTuple):
    policy: str
    share: float
    blocks: int | None
    """None if the largest pool that can be simulated falls short."""


class Pools:
    """Each pool is replayed once, and only one is in memory at a time."""

    def __init__(
        self,
        workload: Workload,
        in_flight: int,
        host_blocks: int,
        announce: Callable[[Run], None] = lambda _run: None,
    ) -> None:
        self._workload, self._in_flight, self._host_blocks = workload, in_flight, host_blocks
        self._announce = announce
        self._runs: dict[tuple[str, int], Run] = {}

    def run(self, policy: str, blocks: int) -> Run:
        if (policy, blocks) not in self._runs:
            workload = self._workload
            run = Run(policy, blocks, self._host_blocks, workload.requests, workload.prompt_tokens)
            self._announce(run)
            (self._belady if policy == "belady" else self._replay)(run)
            self._runs[policy, blocks] = run
        return self._runs[policy, blocks]

    def sweep(self, policies: Iterable[str]) -> Iterator[int]:
        """Powers of two, from one that holds any prompt until no policy has much left to gain."""
        longest = -(-self._workload.longest_prompt // self._workload.block_size)
        for power in range((longest - 1).bit_length(), MAX_BLOCKS.bit_length()):
            yield 2**power
            if all(self._reaches(policy, 2**power, max(SHARES)) for policy in policies):
                return

    def smallest(self, policy: str, share: float, sizes: Iterable[int]) -> Smallest:
        """Bisect below the first of the sizes that reaches a share of the ceiling."""
        short = 0
        for enough in sizes:
            if self._reaches(policy, enough, share):
                break
            short = enough
        else:
            return Smallest(policy, share, None)
        while enough - short > max(1, PRECISION * short):
            middle = (short + enough) // 2
            if self._reaches(policy, middle, share):
                enough = middle
            else:
                short = middle
        return Smallest(policy, share, enough)

    def _reaches(self, policy: str, blocks: int, share: float) -> bool:
        return self.run(policy, blocks).hit_tokens >= share * self._workload.ceiling

    def _replay(self, run: Run) -> None:
        """Held requests leave, the oldest first, to keep their number and to make room."""
        size, held = self._workload.block_size, deque[int]()
        host = Lru[bytes](run.host_blocks) if run.host_blocks else None
        cache = PrefixCache(run.blocks, size, host=host, policy=run.policy)
        for request, prompt in enumerate(self._workload.prompts()):
            if prompt.length > run.blocks * size:
                run.too_long += 1
                continue
            if len(held) == self._in_flight:
                cache.release(held.popleft())
            tokens = prompt.tokens()
            while (allocation := cache.admit(request, tokens, salt=prompt.salt)) is None:
                cache.release(held.popleft())
            held.append(request)
            run.hit_tokens += allocation.hit_tokens
            run.host_hit_tokens += size * sum(not copy.to_host for copy in cache.take_transfers())

    def _belady(self, run: Run) -> None:
        """The host is credited with what it adds to the device's own best."""
        workload, room = self._workload, run.blocks * self._workload.block_size
        run.too_long = sum(prompt.length > room for prompt in workload.prompts())
        run.hit_tokens = belady_hit_tokens(workload, run.blocks, self._in_flight, run.host_blocks)
        if run.host_blocks:
            on_device = belady_hit_tokens(workload, run.blocks, self._in_flight)
            run.host_hit_tokens = run.hit_tokens - on_device
