"""Moves for a cache that the worker fills: batches of chunks, cut at and inside items."""

from itertools import accumulate

from hypothesis.strategies import DrawFn

from cachelaw_oracle.search.generator import one_in, pick
from cachelaw_spec.encoder import Chunk, Embed
from cachelaw_spec.encoder.model import Ledger


def batch(draw: DrawFn, ledger: Ledger) -> Embed:
    requests = dict.fromkeys(
        pick(draw, list(ledger.requests)) for _ in range(pick(draw, (1, 1, 3)))
    )
    return Embed(tuple(_chunk(draw, ledger, request) for request in requests))


def _chunk(draw: DrawFn, ledger: Ledger, request: str) -> Chunk:
    borders = [0, *accumulate(item.size for item in ledger.requests[request])]
    cuts = list(range(borders[-1] + 1)) if one_in(draw, 2) else borders
    first = pick(draw, range(len(cuts) - 1))
    return Chunk(request, cuts[first], cuts[min(first + pick(draw, (1, 1, 2, 4)), len(cuts) - 1)])
