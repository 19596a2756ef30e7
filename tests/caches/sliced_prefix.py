"""Caches that keep each cached block's tokens in an array, and ones that evict as they preempt."""

from dataclasses import replace

import numpy

from cachelaw import Adapter
from cachelaw.adapters.objects import stranded_bytes
from caches.toy import PublishesAtCommit, ToyAdapter


class KeepsCopies(PublishesAtCommit):
    traits = replace(PublishesAtCommit.traits, counts_objects=True)
    part = staticmethod(numpy.copy)

    def __init__(self, config):
        super().__init__(config)
        self.arrays = {}

    def publish(self, sequence, tokens):
        first = sequence.published
        super().publish(sequence, tokens)
        fresh = sequence.tokens[first * self.size : sequence.published * self.size]
        rows = numpy.array(fresh, dtype=int).reshape(-1, self.size)
        self.arrays.update(zip(sequence.table[first:], map(self.part, rows), strict=False))

    def take(self):
        block = super().take()
        self.arrays.pop(block, None)
        return block


class KeepsSlices(KeepsCopies):
    """One cached block keeps alive the tokens of all that were published with it."""

    part = staticmethod(numpy.asarray)


class _Measuring(ToyAdapter):
    def release(self, op):
        outcome = super().release(op)
        idle = not self.sequences
        return replace(outcome, stranded_bytes=stranded_bytes(self.cache.arrays) if idle else None)


def measured(cache_class):
    return Adapter(
        "prefix", lambda config: _Measuring(cache_class(config)), traits=cache_class.traits
    )


class ForgetsWhatItPreempts(PublishesAtCommit):
    traits = replace(PublishesAtCommit.traits, preemption_evicts=True)

    def leave(self, sequence, finished):
        if any(sequence is other for other in self.sequences.values()):
            for block in sequence.table:
                if self.holders[block] == 1:
                    self.keys.pop(block, None)
        super().leave(sequence, finished)
