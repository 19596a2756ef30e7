"""Replaying a trace of keys through several caches in one pass."""

from array import array
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from cachelaw.errors import InputError
from cachelaw.simulation.key_traces import BATCH_ACCESSES, Batch
from cachelaw_impl.policy import POLICIES, Belady

MAX_OFFLINE_ACCESSES = 50_000_000
NEVER = 2**63 - 1


@dataclass
class Run:
    policy: str
    capacity: int
    accesses: int = 0
    misses: int = 0
    accessed_size: int = 0
    missed_size: int = 0

    def count(self, hits: Sequence[bool], sizes: Sequence[int]) -> None:
        total = sum(sizes)
        self.accesses += len(hits)
        self.misses += hits.count(False)
        self.accessed_size += total
        self.missed_size += total - sum(compress(sizes, hits))


def next_uses(keys: Sequence[Hashable]) -> Sequence[int]:
    """For each access, the position of the next one to the same key, or NEVER."""
    future = _Future()
    future.extend(Batch(keys, [1] * len(keys)))
    return future.next_uses


class _Future:
    """What Belady needs of a whole trace, in 16 bytes an access."""

    def __init__(self) -> None:
        self.next_uses, self.sizes = array("q"), array("q")
        self.latest: dict[Hashable, int] = {}

    def extend(self, batch: Batch) -> None:
        following, latest = self.next_uses, self.latest
        for position, key in enumerate(batch.keys, len(following)):
            following.append(NEVER)
            if key in latest:
                following[latest[key]] = position
            latest[key] = position
        self.sizes.extend(batch.sizes)
        if len(following) > MAX_OFFLINE_ACCESSES:
            raise InputError(
                f"belady holds the whole trace, and takes at most {MAX_OFFLINE_ACCESSES:,} "
                "accesses; name the other policies with --policy, and leave out --plot"
            )

    def replay(self, run: Run, advance: Callable[[int], None]) -> None:
        """A key goes by the position of its first access, which each access hands to the next."""
        access, names = Belady[int](run.capacity).access, dict[int, int]()
        for start in range(0, len(self.sizes), BATCH_ACCESSES):
            sizes, hits = self.sizes[start : start + BATCH_ACCESSES], []
            for position, size in enumerate(sizes, start):
                following = self.next_uses[position]
                key = names[following] = names.pop(position, position)
                hits.append(access(key, size, next_use=following))
            run.count(hits, sizes)
            advance(len(hits))


class Replay:
    """Online policies follow the trace as it is read. Belady runs once it has ended."""

    def __init__(self, policies: Iterable[str], capacities: Sequence[int]) -> None:
        self.runs = [Run(policy, capacity) for policy in policies for capacity in capacities]
        self._offline = [run for run in self.runs if run.policy == "belady"]
        online = (run for run in self.runs if run.policy != "belady")
        self._online = [(run, POLICIES[run.policy](run.capacity).access) for run in online]
        self._future = _Future()

    @property
    def offline_accesses(self) -> int:
        """The work that is left for `finish`."""
        return len(self._offline) * len(self._future.sizes)

    def feed(self, batch: Batch) -> None:
        for run, access in self._online:
            run.count(list(map(access, *batch)), batch.sizes)
        if self._offline:
            self._future.extend(batch)

    def finish(self, advance: Callable[[int], None]) -> None:
        self._online.clear()
        self._future.latest.clear()
        for run in self._offline:
            self._future.replay(run, advance)
