"""What the tests of our shared cache have in common."""

import functools
import time
from random import Random

from cachelaw_impl.shared import Inline, Reference, Settings, SharedCache
from cachelaw_impl.shared.directory import Header, write_header
from cachelaw_impl.shared.layout import PAYLOAD_LAYOUTS

KIB, MIB = 2**10, 2**20


class Clock:
    def __init__(self):
        self.ns = 0

    def __call__(self):
        return self.ns

    def advance(self, seconds):
        self.ns += round(seconds * 1e9)


def small(**settings):
    return Settings(**{"capacity_bytes": 4 * MIB, "min_age_seconds": 0, **settings})


def open_cache(path, clock=time.monotonic_ns, **settings):
    return SharedCache(path, small(**settings), evictor=False, clock=clock)


def data_bytes(cache):
    return (cache.directory / "data.mdb").stat().st_size


def in_format_1(path, **settings):
    """Make an empty directory one whose cache has no arena."""
    header = Header(
        format=1, layout=PAYLOAD_LAYOUTS[1], temporary=False, settings=small(**settings)
    )
    path.chmod(0o700)
    write_header(path, header)


def put(cache, key, payload=b"x", metadata=None, lease=None):
    with cache.begin() as transaction:
        transaction.offer(key, payload, metadata)
        [answer] = transaction.commit(lease)
    return answer


def get(cache, reference, **options):
    with cache.begin() as transaction:
        return transaction.get(reference, **options)


def keys(cache):
    with cache.begin() as transaction:
        return sorted(reference.key for reference in transaction.sizes())


def eventually(condition):
    """The deadline is only there to end a failing test."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


@functools.cache
def payload_of(name):
    return Random(name).randbytes(int(name) * 9 * KIB)


def exchange(cache, seed, turns=100):
    """Send and receive payloads that follow from their keys. Returns how many went by reference."""
    random, resolved = Random(seed), 0
    for turn in range(turns):
        names = [str(random.randrange(40)) for _ in range(3)]
        wanted = list(map(payload_of, names))
        with cache.begin() as transaction:
            for name, payload in zip(names, wanted, strict=True):
                transaction.touch(name) if name in transaction else transaction.offer(name, payload)
            answers = transaction.commit(f"{seed} {turn}")
        if turn % 50 == 25:
            cache.reset()
        cache.evict()
        assert [a.payload if isinstance(a, Inline) else get(cache, a) for a in answers] == wanted
        resolved += sum(isinstance(answer, Reference) for answer in answers)
        cache.release(f"{seed} {turn}")
    return resolved
