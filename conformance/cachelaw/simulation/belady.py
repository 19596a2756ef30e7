"""The most that any order of eviction could hit: Belady's, which evicts what is needed latest.

It needs no blocks, only how many are kept for each later request. Of those, the deepest go first,
so what is left is always the start of that request's prompt.
"""

from bisect import insort
from collections import deque
from dataclasses import dataclass

from cachelaw.simulation.workload import Workload, empty_workload


@dataclass
class _Held:
    blocks: int
    """Those that no newer request holds too."""
    reuses: dict[int, int]


class _Kept:
    """The cached blocks that nobody holds, by the request that will use them next."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._requests: list[int] = []  # In order.
        self._total = 0

    def add(self, reuses: dict[int, int]) -> None:
        for request, count in reuses.items():
            if request not in self._counts:
                insort(self._requests, request)
            self._counts[request] = self._counts.get(request, 0) + count
            self._total += count

    def take(self, request: int) -> int:
        if count := self._counts.pop(request, 0):
            self._total -= count
            del self._requests[0]
        return count

    def evict_down_to(self, room: int) -> None:
        while self._total > room:
            latest = self._requests[-1]
            count = min(self._counts[latest], self._total - room)
            self._total -= count
            self._counts[latest] -= count
            if not self._counts[latest]:
                del self._counts[self._requests.pop()]


def belady_hit_tokens(workload: Workload, blocks: int, in_flight: int, host_blocks: int = 0) -> int:
    """Requests are held and released as in a replay. Host blocks are room for what is not held."""
    size = workload.block_size
    if workload.longest_prompt > blocks * size:
        with empty_workload(size) as fitting:
            for prompt in workload.prompts():
                if prompt.length <= blocks * size:
                    fitting.add(prompt)
            return belady_hit_tokens(fitting, blocks, in_flight, host_blocks)
    held, kept = deque[_Held](), _Kept()
    hit_blocks = held_blocks = 0
    for request, prompt in enumerate(workload.prompts()):
        hit_blocks += kept.take(request)
        for earlier in held:
            if shared := earlier.reuses.pop(request, 0):
                earlier.blocks -= shared
                held_blocks -= shared
                hit_blocks += shared
        held.append(_Held(-(-prompt.length // size), workload.reuses(request)))
        held_blocks += held[-1].blocks
        while len(held) > in_flight or held_blocks > blocks:
            oldest = held.popleft()
            held_blocks -= oldest.blocks
            kept.add(oldest.reuses)
        kept.evict_down_to(blocks + host_blocks - held_blocks)
    return hit_blocks * size
