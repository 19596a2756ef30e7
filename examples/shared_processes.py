"""Two senders and two receivers, each a process, pass images through one shared cache.

The senders stand for API servers, and the receivers for the workers of an engine, each of which
needs every request. A request carries references, and a payload only where the cache refused one.
"""

import multiprocessing
from random import Random

import numpy as np

from cachelaw_impl.shared import Inline, Settings, SharedCache

REQUESTS, IMAGES, RECEIVERS = 40, 12, 2


def preprocess(image):
    """The slow work that a hit saves. The last image is over the size limit."""
    side = 1024 if image == IMAGES - 1 else 256
    return {"pixels": np.full((3, side, side), image, np.float16), "grid": (side // 16,) * 2}


def send(number, cache, receivers, finished):
    random, hits, inline = Random(number), 0, 0
    with cache:
        for serial in range(REQUESTS):
            request, images = f"request-{serial}", random.sample(range(IMAGES), 3)
            with cache.begin() as transaction:
                for image in images:
                    if (key := f"image-{image}") in transaction:
                        transaction.touch(key)
                        hits += 1
                    else:
                        transaction.offer(key, preprocess(image))
                items = transaction.commit(lease=request)
            inline += sum(isinstance(item, Inline) for item in items)
            try:
                for receiver in receivers:
                    receiver.put((number, images, items))
                for _ in receivers:
                    finished.get(timeout=60)
            finally:
                cache.release(request)
    print(f"sender {number}: {3 * REQUESTS} images, {hits} hits, {inline} inline")


def receive(number, cache, requests, finished):
    count = 0
    with cache:
        for sender, images, items in iter(requests.get, None):
            with cache.begin() as transaction:  # After the references have arrived.
                payloads = [
                    item.payload if isinstance(item, Inline) else transaction.get(item)
                    for item in items
                ]
            for image, payload in zip(images, payloads, strict=True):
                assert payload["pixels"].tobytes() == preprocess(image)["pixels"].tobytes()
                count += 1
            finished[sender].put(None)
    print(f"receiver {number}: {count} images, all as they were sent")


def main():
    # Room for fewer images than there are, and no minimum age: only the leases protect them.
    settings = Settings(capacity_bytes=4 * 2**20, max_item_bytes=2**20, min_age_seconds=0)
    spawn = multiprocessing.get_context("spawn")
    requests, finished = [spawn.Queue() for _ in range(RECEIVERS)], [spawn.Queue(), spawn.Queue()]
    with SharedCache.temporary(settings) as cache:
        senders = [
            spawn.Process(target=send, args=(number, cache, requests, queue))
            for number, queue in enumerate(finished)
        ]
        receivers = [
            spawn.Process(target=receive, args=(number, cache, queue, finished))
            for number, queue in enumerate(requests)
        ]
        for process in senders + receivers:
            process.start()
        for process in senders:
            process.join()
        for queue in requests:
            queue.put(None)
        for process in receivers:
            process.join()
        figures = cache.statistics()
        evicted = figures.evicted_by_commits + figures.evicted_by_evictor
        print(
            f"cache: {figures.admitted} admitted, {evicted} evicted, {figures.leases} leases left"
        )
    raise SystemExit(any(process.exitcode for process in senders + receivers))


if __name__ == "__main__":
    main()
