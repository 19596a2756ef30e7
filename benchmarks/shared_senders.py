"""Throughput and latency of several sender processes, each sending as fast as it can.

A request is a put of a new item with a lease, and its release. The evictor runs. The peer, in the
same run, is as many processes that copy the same bytes into shared memory, each into
its own part of it, with no lock.
"""

import argparse
import mmap
import multiprocessing
import tempfile
import time
from contextlib import contextmanager
from functools import partial

import numpy as np

from cachelaw_impl.shared import Reference, Settings, SharedCache

MIB = 2**20
CAPACITY = 256 * MIB
SIZES = {"64 KiB": MIB // 16, "1 MiB": MIB, "8 MiB": 8 * MIB}
FORK = multiprocessing.get_context("fork")


def put(cache, key, payload):
    with cache.begin() as transaction:
        transaction.offer(key, payload)
        [answer] = transaction.commit(lease=key)
    cache.release(key)
    return isinstance(answer, Reference)


@contextmanager
def ours():
    settings = Settings(capacity_bytes=CAPACITY, max_item_bytes=16 * MIB, min_age_seconds=0)
    with SharedCache.temporary(settings) as cache:
        while not cache.statistics().evictor_running:
            time.sleep(0.01)
        yield partial(put, cache)


@contextmanager
def plain_copy():
    start = 0

    def copy(_key, payload):
        nonlocal start
        place, count = multiprocessing.current_process().place
        part = CAPACITY // count
        start = start if start + payload.nbytes <= part else 0
        memory[place * part + start : place * part + start + payload.nbytes] = payload.data
        start += payload.nbytes
        return True

    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.truncate(CAPACITY)
        with mmap.mmap(file.fileno(), CAPACITY) as memory:
            yield copy


def sender(request, length, seconds, turn, start, results):
    """A process takes a fault at its first store to each page, so it goes round the file first."""
    payload, name = np.ones(length, np.uint8), multiprocessing.current_process().name
    with turn:
        for number in range(2 * CAPACITY // max(length, MIB)):
            request(f"{name} warm {number}", np.ones(max(length, MIB), np.uint8))
    start.wait()
    times, admitted = [time.perf_counter()], 0
    while times[-1] - times[0] < seconds:
        admitted += request(f"{name} {len(times)}", payload)
        times.append(time.perf_counter())
    results.put((times, admitted))


def measure(request, senders, length, seconds):
    """Admitted items a second, the share admitted, and the median and p99 in ms."""
    results = FORK.Queue()
    arguments = request, length, seconds, FORK.Lock(), FORK.Barrier(senders), results
    processes = [FORK.Process(target=sender, args=arguments, daemon=True) for _ in range(senders)]
    for place, process in enumerate(processes):
        process.place = place, senders
        process.start()
    times, admitted = zip(*(results.get(timeout=120 + seconds) for _ in processes), strict=True)
    for process in processes:
        process.join()
    elapsed = max(each[-1] for each in times) - min(each[0] for each in times)
    latencies = 1000 * np.concatenate([np.diff(each) for each in times])
    median, p99 = np.percentile(latencies, [50, 99])
    return sum(admitted) / elapsed, sum(admitted) / len(latencies), median, p99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement")
    parser.add_argument("--senders", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--repeats", type=int, default=3, help="whose medians are shown")
    arguments = parser.parse_args()
    with ours() as request, plain_copy() as copy:
        print(
            "| Item | Senders | Items a second | Gain | The peer's gain | Admitted | Median | p99 |"
        )
        print("| --- " * 8 + "|")
        for label in arguments.sizes:
            runs = [
                [
                    [
                        measure(each, count, SIZES[label], arguments.seconds)
                        for each in (request, copy)
                    ]
                    for count in arguments.senders
                ]
                for _ in range(arguments.repeats)
            ]
            medians = np.median(runs, axis=0)
            for count, (own, peer) in zip(arguments.senders, medians, strict=True):
                gain, peer_gain = own[0] / medians[0, 0, 0], peer[0] / medians[0, 1, 0]
                print(
                    f"| {label} | {count} | {own[0]:,.0f} | {gain:.2f} | {peer_gain:.2f} "
                    f"| {own[1]:.0%} | {own[2]:.2f} ms | {own[3]:.2f} ms |"
                )


if __name__ == "__main__":
    main()
