"""The cost of an access to our policies: beside cachetools, beside libcachesim, and by size.

Every side of a ratio runs in turn in this process, on the same keys, and its best round counts.
"""

import gc
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cachetools
import click
import libcachesim
import numpy as np
import torch

from cachelaw.simulation.output import show_runs
from cachelaw.simulation.replay import next_uses
from cachelaw_impl.policy import POLICIES, TensorCache

CAPACITY = 10_000
_THEIRS = {name.lower(): kind for name, kind in vars(libcachesim).items()}
PEERS = {name: kind for name in POLICIES if (kind := _THEIRS.get(name.replace("-", "")))}
Replay = Callable[[Sequence[int]], int]
"""keys -> hits"""


def zipf(accesses: int, keys: int, skew: float) -> list[int]:
    weights = np.arange(1, keys + 1) ** -skew
    drawn = np.random.default_rng(0).choice(keys, accesses, p=weights / weights.sum())
    return [int(key) + 1 for key in drawn]


def race(keys: Sequence[int], *entrants: Callable[[], Replay]) -> tuple[list[float], float]:
    """Nanoseconds an access for each entrant, and the hit ratio, on which all must agree."""
    best, hits = [float("inf")] * len(entrants), set()
    for _ in range(5):
        for index, entrant in enumerate(entrants):
            replay = entrant()
            start = time.perf_counter_ns()
            hits.add(replay(keys))
            best[index] = min(best[index], (time.perf_counter_ns() - start) / len(keys))
    if len(hits) != 1:
        raise click.ClickException(f"the caches disagree on the number of hits: {hits}")
    return best, hits.pop() / len(keys)


def ours(name: str, future: Sequence[int] = (), capacity: int = CAPACITY) -> Replay:
    policy: Any = POLICIES[name](capacity)

    def replay(keys: Sequence[int]) -> int:
        hits = 0
        if name == "belady":
            for key, following in zip(keys, future, strict=False):
                if policy.access(key, next_use=following):
                    hits += 1
        else:
            for key in keys:
                if policy.access(key):
                    hits += 1
        return hits

    return replay


def of_cachetools(value: Any = True, size: Callable[[Any], int] | None = None) -> Replay:
    """Testing first, as here, is cachetools' cheaper way when misses are common."""
    cache = cachetools.LRUCache[int, Any](CAPACITY * (size(value) if size else 1), size)

    def replay(keys: Sequence[int]) -> int:
        hits = 0
        for key in keys:
            if key in cache:
                cache[key]
                hits += 1
            else:
                cache[key] = value
        return hits

    return replay


def of_cachetools_by_exception() -> Replay:
    """And this is its cheaper way when they are rare."""
    cache = cachetools.LRUCache[int, bool](CAPACITY)

    def replay(keys: Sequence[int]) -> int:
        hits = 0
        for key in keys:
            try:
                cache[key]
                hits += 1
            except KeyError:
                cache[key] = True
        return hits

    return replay


def of_tensors(tensor: torch.Tensor) -> Replay:
    cache = TensorCache[int](CAPACITY * tensor.nbytes)

    def replay(keys: Sequence[int]) -> int:
        for key in keys:
            if cache.get(key) is None:
                cache.put(key, tensor)
        return cache.statistics.hits

    return replay


def of_libcachesim(name: str, future: Sequence[int]) -> Replay:
    get = PEERS[name](CAPACITY, hashpower=16).get
    request = libcachesim.Request(obj_size=1)

    def replay(keys: Sequence[int]) -> int:
        hits = 0
        if name == "belady":
            for request.obj_id, request.next_access_vtime in zip(keys, future, strict=True):
                if get(request):
                    hits += 1
        else:
            for request.obj_id in keys:
                if get(request):
                    hits += 1
        return hits

    return replay


def beside_cachetools() -> None:
    tensor, rows = torch.zeros(256), []
    for skew in (0.5, 0.9, 1.3):
        (lru, tested, caught, tensors, sized), ratio = race(
            zipf(200_000, 20 * CAPACITY, skew),
            partial(ours, "lru"),
            of_cachetools,
            of_cachetools_by_exception,
            partial(of_tensors, tensor),
            partial(of_cachetools, tensor, lambda each: each.untyped_storage().nbytes()),
        )
        theirs = min(tested, caught)
        cells = [f"{lru:.0f}", f"{theirs:.0f}", f"{theirs / lru:.2f}"]
        rows.append(
            [f"{ratio:.0%}", *cells, f"{tensors:.0f}", f"{sized:.0f}", f"{sized / tensors:.2f}"]
        )
    show_runs(["hits", "Lru", "cachetools", "speed", "TensorCache", "by bytes", "speed"], rows)


def beside_libcachesim() -> None:
    keys, rows = zipf(100_000, 20 * CAPACITY, 0.9), []
    future = list(next_uses(keys))
    for name in PEERS:
        entrants = partial(ours, name, future), partial(of_libcachesim, name, future)
        (own, theirs), _ = race(keys, *entrants)
        rows.append([name, f"{own:.0f}", f"{theirs:.0f}", f"{theirs / own:.2f}"])
    show_runs(["policy", "ours", "libcachesim", "speed"], rows)


def by_size() -> None:
    """A full cache, and keys drawn evenly from twice as many, so that about half are hits."""
    sizes, count, rows = (1_000, 10_000, 100_000, 1_000_000), 30_000, []
    for name in POLICIES:
        rows.append([name])
        for size in sizes:
            source = np.random.default_rng(0)
            replay = ours(name, source.integers(2**40, size=max(size, count)).tolist(), size)
            replay(range(size))
            rounds = []
            for keys in source.integers(2 * size, size=(3, count)).tolist():
                start = time.perf_counter_ns()
                replay(keys)
                rounds.append((time.perf_counter_ns() - start) / count)
            rows[-1].append(f"{min(rounds):.0f}")
    show_runs(["policy", *(f"{size:,}" for size in sizes)], rows)


PARTS = {"cachetools": beside_cachetools, "libcachesim": beside_libcachesim, "sizes": by_size}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Print nanoseconds an access. A speed above 1 is in our favour."""
    gc.freeze()  # Or each collection would walk through all that importing torch has made.
    for part in parts or PARTS:
        click.echo(f"\n{part}: nanoseconds an access")
        PARTS[part]()


if __name__ == "__main__":
    main()
