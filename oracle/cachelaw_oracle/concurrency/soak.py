"""Keeping processes at work on one cache while faults strike them. Linux only.

What the workers do and check, and whom a fault strikes, are the caller's. Every failure is an
AssertionError: a worker's own, its death by any signal that was not sent to it, a hang or a leak.
"""

import mmap
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from cachelaw_oracle.concurrency import faults
from cachelaw_oracle.concurrency.faults import Victim

Work = Callable[[int], Iterator[str]]
"""Given how often its process has been replaced, works for ever, and yields the kind of each
operation that it has finished."""

MEMORY_TOLERANCE_BYTES = 4 * 2**20
"""An allocator keeps some of what is freed."""


class Crew:
    """One process for each piece of work. Its counts are in shared memory, and survive it."""

    def __init__(self, works: Sequence[Work], kinds: Sequence[str]) -> None:
        self._works, self._kinds = works, kinds
        self._counts = memoryview(mmap.mmap(-1, 8 * len(works) * len(kinds))).cast("q")
        self._lives = [0] * len(works)
        self._progress = [(0, time.monotonic())] * len(works)
        self.workers = [self._start(index) for index in range(len(works))]

    def _start(self, index: int) -> Victim:
        places = {kind: index * len(self._kinds) + n for n, kind in enumerate(self._kinds)}

        def program(_victim: Victim) -> None:
            for kind in self._works[index](self._lives[index]):
                self._counts[places[kind]] += 1

        return Victim(program)

    def replace(self, index: int) -> None:
        """`kill -9` a worker, and start another."""
        self.workers[index].state()
        self.workers[index].kill()
        self._lives[index] += 1
        self.workers[index] = self._start(index)

    def counts(self) -> dict[str, int]:
        step = len(self._kinds)
        return {kind: sum(self._counts[n::step]) for n, kind in enumerate(self._kinds)}

    def watch(self) -> list[int]:
        """How many operations each worker has finished. Raises if one has failed or hangs."""
        step, now = len(self._kinds), time.monotonic()
        for index, worker in enumerate(self.workers):
            worker.state()
            done = sum(self._counts[index * step : (index + 1) * step])
            if done != self._progress[index][0]:
                self._progress[index] = done, now
            elif now - self._progress[index][1] > faults.PATIENCE_SECONDS:
                raise AssertionError(f"hang: worker {index} has stopped making progress")
        return [done for done, _ in self._progress]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        for worker in self.workers:
            worker.kill()


class Fault(NamedTuple):
    name: str
    strike: Callable[[], bool]
    """False if it cannot strike yet. It is then tried again."""


class Footprint(NamedTuple):
    private_bytes: int
    """Resident, and not of a file or of shared memory."""
    descriptors: int


@dataclass(frozen=True)
class Soaked:
    operations: dict[str, int]
    faults: dict[str, int]
    footprints: dict[int, tuple[Footprint, Footprint]]
    """For each spared worker, the peaks of the second and of the last quarter of the run."""


def soak(crew: Crew, plan: Sequence[Fault], operations: int, spared: Sequence[int]) -> Soaked:
    """Spread the faults evenly over at least that many operations. None may kill the `spared`."""
    samples: dict[int, list[Footprint]] = {index: [] for index in spared}
    _await_everyone(crew)
    for number, fault in enumerate(plan, 1):
        due = number * operations / len(plan)
        while sum(crew.watch()) < due:
            time.sleep(0.005)
        _strike(crew, fault)
        for index in spared:
            samples[index].append(_footprint(crew.workers[index].pid))
    _await_everyone(crew)
    footprints = {index: _require_flat(index, each) for index, each in samples.items()}
    return Soaked(crew.counts(), dict(Counter(fault.name for fault in plan)), footprints)


def _await_everyone(crew: Crew) -> None:
    before = crew.watch()
    while any(now == then for now, then in zip(crew.watch(), before, strict=True)):
        time.sleep(0.005)


def _strike(crew: Crew, fault: Fault) -> None:
    faults.until(lambda: crew.watch() and fault.strike(), f"no chance came to {fault.name}")


def _footprint(pid: int) -> Footprint:
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = status.partition("RssAnon:")[2].split()[:1] or ["0"]  # A dead process has none.
    return Footprint(1024 * int(kibibytes[0]), len(list(Path(f"/proc/{pid}/fd").iterdir())))


def _require_flat(index: int, samples: list[Footprint]) -> tuple[Footprint, Footprint]:
    quarter = len(samples) // 4
    early, late = (
        Footprint(*map(max, zip(*part, strict=True)))
        for part in (samples[quarter : 2 * quarter + 1], samples[-quarter - 1 :])
    )
    grown = late.private_bytes - early.private_bytes
    if grown > MEMORY_TOLERANCE_BYTES or late.descriptors > early.descriptors:
        raise AssertionError(f"leak: worker {index} grew from {early} to {late}")
    return early, late
