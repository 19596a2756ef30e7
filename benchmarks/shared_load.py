"""The shared cache under sustained load, under churn, and as it grows."""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from random import Random

import numpy as np

from cachelaw_impl.shared import Reference, Settings, SharedCache

MIB = 2**20


def put(cache, key, payload, lease=None):
    with cache.begin() as transaction:
        transaction.offer(key, payload)
        return transaction.commit(lease)[0]


def offer_steadily(item_mib, evictor, seconds):
    """200 MiB/s into 256 MiB. Latency is taken once every page has been touched."""
    settings = Settings(capacity_bytes=256 * MIB, min_age_seconds=0)
    payload, period = np.ones(item_mib * MIB, np.uint8), item_mib / 200
    warm_up, admitted, latencies = round(3 / period), 0, []
    with SharedCache.temporary(settings, evictor=evictor) as cache:
        start = time.perf_counter()
        for number in range(warm_up + round(seconds / period)):
            time.sleep(max(0, start + number * period - time.perf_counter()))
            before = time.perf_counter()
            admitted += isinstance(put(cache, str(number), payload), Reference)
            latencies.append(1000 * (time.perf_counter() - before))
        rate = len(latencies) * item_mib / (time.perf_counter() - start)
        figures = cache.statistics()
    median, p99 = np.percentile(latencies[warm_up:], [50, 99])
    print(
        f"{item_mib} MiB items, evictor {'on ' if evictor else 'off'}: {rate:.0f} MiB/s, "
        f"{admitted / len(latencies):.1%} admitted, median {median:.2f} ms, p99 {p99:.2f} ms, "
        f"evicted {figures.evicted_by_commits:,} by commits and "
        f"{figures.evicted_by_evictor:,} by the evictor"
    )


def load(arguments):
    for item_mib in (1, 8):
        for evictor in (True, False):
            offer_steadily(item_mib, evictor, arguments.seconds)


def churn(arguments):
    """Sizes from 1 KiB to 16 MiB, log-uniform, with touches that shuffle the order of eviction."""
    capacity, random, source = 256 * MIB, Random(0), np.ones(16 * MIB, np.uint8)
    settings, extents = Settings(capacity_bytes=capacity, min_age_seconds=0, evict_from=0.9), []
    with SharedCache.temporary(settings, evictor=False) as cache:
        written = number = refused = 0
        while written < arguments.turnovers * capacity:
            length, number = round(2 ** random.uniform(10, 24)), number + 1
            with cache.begin() as transaction:
                for key in (str(number - random.randrange(200)) for _ in range(2)):
                    if key in transaction and random.random() < 0.5:
                        transaction.touch(key)
                transaction.offer(str(number), source[:length])
                refused += not isinstance(transaction.commit()[-1], Reference)
            written += length
            if length >= settings.arena_from_bytes:
                with cache.begin() as transaction:
                    extents.append(len(transaction._find((0, str(number))).extents))
            while cache.evict():
                pass
        figures = cache.statistics()
    print(
        f"churn of {number:,} items, {written // MIB:,} MiB, {refused} refused: "
        f"{figures.live_bytes / capacity:.0%} full, "
        f"the used part of the files is {figures.used_file_bytes / capacity:.2f} of the capacity; "
        f"{extents.count(1) / len(extents):.1%} of the large items lay in one extent, "
        f"and none in more than {max(extents)}"
    )


def scale(_arguments):
    """Two full caches take turns, so that both meet the same noise."""
    payload, random, counts = np.ones(1000, np.uint8), Random(0), (1000, 100_000)
    times = defaultdict(list)

    @contextmanager
    def timed(name, count):
        start = time.perf_counter()
        yield
        times[name, count].append(1e6 * (time.perf_counter() - start))

    caches = {count: filled(count, payload) for count in counts}
    for turn in range(3000):
        for count, cache in caches.items():
            # Within what is certain to be stored still, however the touches have fallen.
            key = str(count + turn - 1 - random.randrange(count // 4))
            with timed("lookup", count), cache.begin() as transaction:
                transaction.metadata(key)
            with timed("get", count), cache.begin() as transaction:
                transaction.get(Reference(0, key))
            with timed("touch and lease", count), cache.begin() as transaction:
                transaction.touch(key)
                transaction.commit("request")
            with timed("release", count):
                cache.release("request")
            with timed("put that evicts", count):
                put(cache, f"extra {turn}", payload)
            with timed("evictor round", count):
                assert cache.evict() == 1
            with timed("put", count):
                put(cache, str(count + turn), payload)
            with timed("statistics", count):
                cache.statistics()
    for count, cache in [*caches.items()] * 100:
        with timed("reset", count):
            cache.reset()
    for cache in caches.values():
        cache.close()
    for name in dict.fromkeys(name for name, _ in times):
        few, many = (statistics.median(times[name, count]) for count in counts)
        print(f"{name:<16} {few:6.1f} us at 1,000 items, {many:6.1f} at 100,000: {many / few:.2f}")


def filled(count, payload):
    settings = Settings(capacity_bytes=count * 4096, min_age_seconds=0, batch_bytes=1)
    cache = SharedCache.temporary(settings, evictor=False)
    for number in range(count):
        put(cache, str(number), payload)
    assert cache.statistics().items == count
    return cache


def reopen(_arguments):
    """The first open of a closed cache, beside that of one which has been touched since."""
    for count in (1000, 10_000, 100_000):
        settings = Settings(capacity_bytes=count * 4096, min_age_seconds=0)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
            with SharedCache(directory, settings, evictor=False) as cache:
                for start in range(0, count, 500):
                    with cache.begin() as transaction:
                        for number in range(start, start + 500):
                            transaction.offer(str(number), bytes(1000))
                        transaction.commit()
            sealed = statistics.median(opening_ms(directory, count) for _ in range(9))
            os.utime(f"{directory}/data.mdb")
            checked = opening_ms(directory, count)
        print(f"{count:>7,} items: {sealed:.2f} ms as it was left, {checked:.0f} ms with the check")


def opening_ms(directory, count):
    start = time.process_time()
    with SharedCache(directory, evictor=False) as cache:
        spent = time.process_time() - start
        assert cache.statistics().items == count
    return 1000 * spent


def main():
    commands = {each.__name__: each for each in (load, churn, scale, reopen)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=commands)
    parser.add_argument("--seconds", type=float, default=15, help="of each run of load")
    parser.add_argument("--turnovers", type=int, default=100, help="of the capacity, in churn")
    arguments = parser.parse_args()
    commands[arguments.which](arguments)


if __name__ == "__main__":
    main()
