"""Spoiling good input at random, and feeding it to a reader that must not be surprised."""

import copy
import signal
import traceback
from random import Random

ODD_VALUES = (
    *(None, True, False, -1, 0, 1, 2, 3, 17, -(2**40), 2**40, 2**63, 10**30, 0.5, 1e308),
    *("", " ", "r1", "a@b", "@", "<b>", "\0", "é", "{", "[" * 2000, [], [[]], [0], [None], {}),
)
ODD_BYTES = (
    *(b"\0", b"\xff", b"\r", b"\n", b"\xef\xbb\xbf", b'"', b"'", b",", b";", b"\t", b"\\", b"-"),
    *(b"{", b"}", b"]", b"[" * 5000, b"9" * 5000, b"1e999", b"NaN", b"\\ud800", "²".encode()),
)
CPU_SECONDS = 5


def places(value):
    """Each container within a value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def spoil_value(random, value):
    """A copy with a few changes. Most keep the type, so that they get past the first checks."""
    value = copy.deepcopy(value)
    for _ in range(random.choice((1, 1, 2, 4))):
        if not (found := list(places(value))):
            break
        holder, key = random.choice(found)
        old, kind = holder[key], random.randrange(8)
        alike = [h[k] for h, k in found if k == key and type(h[k]) is type(old)]
        if kind == 0:
            del holder[key]
        elif kind == 1 and isinstance(holder, list):
            holder.insert(random.randrange(len(holder)), copy.deepcopy(old))
        elif kind == 2:
            holder[key] = copy.deepcopy(random.choice(ODD_VALUES))
        elif kind < 6 and (typed := [each for each in ODD_VALUES if type(each) is type(old)]):
            holder[key] = copy.deepcopy(random.choice(typed))
        else:
            holder[key] = copy.deepcopy(random.choice(alike))
    return value


def spoil_bytes(random, data):
    for _ in range(random.choice((1, 1, 2, 5))):
        start, other = (random.randrange(len(data) + 1) for _ in range(2))
        piece = random.choice((b"", random.randbytes(1), data[other:][:30], *ODD_BYTES))
        data = data[:start] + piece + data[start + random.choice((0, 0, 1, 1, 4, len(data))) :]
    return data


class TooSlowError(Exception):
    pass


def surprises(make, read, rounds):
    """By the place that raised, one input on which `read` raised or took too long."""

    def give_up(*_):
        raise TooSlowError

    found, before = {}, signal.signal(signal.SIGVTALRM, give_up)
    for seed in range(rounds):
        given = make(Random(seed))
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
            read(given)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            *_, last = (f for f in frames if "cachelaw" in f.filename or f.filename == __file__)
            if isinstance(error, TooSlowError):
                last = frames[-2]
            place = f"{type(error).__name__} at {last.filename}:{last.lineno}"
            found.setdefault(place, f"seed {seed}: {error!s:.200} in {given!r:.1500}")
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, before)
    return found
