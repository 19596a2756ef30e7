"""`adaptive`: evict what promises the fewest hits for the time that it would stay.

Recency is a poor guide to prompts. A conversation that has come back will probably come back
again, but not at once, and a long prompt that has been seen once probably will not. So this order
sorts prefixes into classes, counts how long each class waits to be asked for again, and ranks a
block by what it has learnt of its class and age. It remembers evicted prefixes too, so it also
learns from the hits that it missed.

Prefixes are remembered a *grain* at a time: 256 tokens, or less in a small pool. Time is counted
in *epochs*. One ends whenever prompts have brought an eighth of a pool of blocks that were not
both cached and remembered. A prefix is forgotten after `HORIZON` epochs, which bounds the memory.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise, product, takewhile
from math import floor, frexp, ldexp
from operator import add
from typing import NamedTuple

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt
from cachelaw_spec.prefix.profiles.ranked import Labels, Order, Usage

HORIZON = 128
MEMORY = 0.998
"""How much of its weight a count keeps from one epoch to the next."""
AGES = [range(*ends) for ends in pairwise((0, 1, 2, 3, 5, 7, 10, 14, 19, 26, 35, 47, 63, 85, 128))]
"""Ages are counted together in bins, each a third longer than all before it."""


class Class(NamedTuple):
    """Each figure is told apart up to 3."""

    repeated: bool
    level: int
    """If repeated, log2 of the earlier prompts that had this prefix. If not, the prompt's turn:
    how many in a row have gone on from a part that was new in the one before."""
    size: int
    """log4 of the grains that were new in the prompt."""


CLASSES = [Class(*each) for each in product((False, True), range(4), range(4))]
Counts = FrozenMap[tuple[Class, range], float]


class Sighting(NamedTuple):
    """The last time that a prompt had a prefix. It is also the label of that prefix's blocks."""

    epoch: int
    kind: Class
    uses: int


@dataclass(frozen=True)
class Adaptive(Order):
    epoch: int = 0
    progress: int = 0
    seen: FrozenMap[Prompt, Sighting] = field(default_factory=FrozenMap)
    returned: tuple[Sighting, ...] = ()
    """The sightings that this epoch's prompts have replaced."""
    hits: Counts = field(default_factory=FrozenMap)
    """How many grains of a class came back at an age."""
    waits: Counts = field(default_factory=FrozenMap)
    """How many stayed away for an epoch at that age."""

    @property
    def grain(self) -> int:
        """In blocks."""
        return max(1, min(256 // self.config.block_size, self.config.num_blocks // 1024))

    def admitted(self, text: Prompt, hit_blocks: int) -> tuple[Order, Labels]:
        blocks = self.config.kv_groups[0].block_prefixes(text, len(text.tokens))
        grains = blocks[self.grain - 1 :: self.grain]
        known = [self.seen[prefix] for prefix in takewhile(self.seen.__contains__, grains)]
        size = _log(len(grains) - len(known), 4)
        turn = min(3, known[-1].kind.level + 1) if known and known[-1].uses == 1 else 0
        new = Sighting(self.epoch, Class(False, turn, size), 1)
        old = [Sighting(self.epoch, Class(True, _log(s.uses, 2), size), s.uses + 1) for s in known]

        labels = {index * self.grain: sighting for index, sighting in enumerate(old)}
        labels[max(len(known) * self.grain, hit_blocks) if known else 0] = new
        familiar = min(hit_blocks, len(known) * self.grain)
        order = replace(
            self,
            seen=self.seen.updated(
                dict.fromkeys(grains, new) | dict(zip(grains, old, strict=False))
            ),
            returned=(*self.returned, *known),
            progress=self.progress + len(text.tokens) // self.config.block_size - familiar,
        )
        epoch_ends = 8 * order.progress >= self.config.num_blocks
        return order.next_epoch() if epoch_ends else order, FrozenMap(labels)

    def next_epoch(self) -> "Adaptive":
        hits = self._counted(self.hits, self.returned)
        waits = self._counted(self.waits, self.seen.values())
        epoch = self.epoch + 1
        seen = {prefix: last for prefix, last in self.seen.items() if epoch - last.epoch < HORIZON}
        return Adaptive(self.config, epoch, 0, FrozenMap(seen), (), hits, waits)

    def rank(self, usage: Usage) -> float:
        """The most hits an epoch that keeping the block for any further while would yield.

        Only its first three bits are kept: a smaller difference is noise, and left to recency.
        """
        age, best = self.epoch - usage.label.epoch, 0.0
        left, hits, time = 1.0, 0.0, 0.0
        for ages, rate in zip(AGES, self.rates(usage.label.kind), strict=True):
            if age < ages.stop:
                left *= 1 / (1 + rate * len(ages))
                stay = left * len(ages)
                hits, time = hits + stay * rate, time + stay
                best = max(best, hits / time)
        fraction, exponent = frexp(best)
        return ldexp(floor(8 * fraction), exponent)

    def rates(self, kind: Class) -> list[float]:
        """The hits an epoch of a class at each age. Until it has waited a pool's worth there,
        that is mostly the common rate, times how much more often this class comes back."""
        pool = self.config.num_blocks // self.grain
        hits = [self.hits.get((kind, ages), 0.0) for ages in AGES]
        waits = [self.waits.get((kind, ages), 0.0) for ages in AGES]
        expected = [waited * rate for waited, rate in zip(waits, self.common_rates, strict=True)]
        factor = (_total(hits) + pool / 16) / (_total(expected) + pool / 16)
        return [
            (hit + pool * len(ages) * (rate * factor)) / (waited + pool * len(ages))
            for ages, hit, waited, rate in zip(AGES, hits, waits, self.common_rates, strict=True)
        ]

    @cached_property
    def common_rates(self) -> list[float]:
        """The same for all classes together. At first it falls with age, which makes this LRU."""
        rates = []
        for ages in AGES:
            prior = self.config.num_blocks // self.grain / 16 * len(ages)
            hits = _total(self.hits.get((kind, ages), 0.0) for kind in CLASSES)
            waits = _total(self.waits.get((kind, ages), 0.0) for kind in CLASSES)
            rates.append((hits + prior / (4 * ages.stop)) / (waits + prior))
        return rates

    def _counted(self, counts: Counts, sightings: Iterable[Sighting]) -> Counts:
        """Fade the counts, and add one for each sighting, under its class and present age."""
        more = Counter(
            (each.kind, next(ages for ages in AGES if self.epoch - each.epoch in ages))
            for each in sightings
        )
        return FrozenMap({key: counts.get(key, 0.0) * MEMORY + more[key] for key in counts | more})


def _log(number: int, base: int) -> int:
    return sum(number >= base**power for power in (1, 2, 3))


def _total(numbers: Iterable[float]) -> float:
    """From left to right, which `sum` does not promise. An implementation must round alike."""
    return reduce(add, numbers)
