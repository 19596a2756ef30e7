"""`adaptive`: evict what promises the fewest hits for the time that it would stay.

The profile `cachelaw-adaptive` in the spec says what is decided and why. This is how it is fast.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cachelaw_impl.prefix.eviction.forecast import HORIZON, NUM_CLASSES, Forecast
from cachelaw_impl.prefix.eviction.names import NAME_BYTES, GrainNames
from cachelaw_impl.prefix.eviction.order import EvictionOrder, Usage, Visit

EPOCHS_A_POOL = 8
MOST_USES = 9
_SWEEP_EVERY = 8
_LAST = 3
"""Turns, sizes and the doublings of uses are each told apart up to this."""


class Part(NamedTuple):
    """Grains of a prompt that have been in equally many prompts, up to the next part."""

    start: int
    uses: int


class Adaptive(EvictionOrder):
    """`revision` is the epoch, and a label is epoch * NUM_CLASSES + class.

    Consecutive grains that were last seen together are one record, under the name of the first:
    a byte of uses, 8 bytes of label, and all their names. So a prompt costs a few records however
    long it is, and the cycle collector has nothing to walk.
    """

    reads = ()

    def start(self, num_blocks: int, block_size: int, lookahead: int) -> None:
        self._num_blocks, self._block_size, self._progress = num_blocks, block_size, 0
        self._grain = max(1, min(256 // block_size, num_blocks // 1024))
        self._names = GrainNames(self._grain, block_size, lookahead)
        self._forecast = Forecast(num_blocks // self._grain)
        self._records: dict[int, bytes] = {}

    def rank(self, usage: Usage) -> float:
        epoch, kind = divmod(usage.label, NUM_CLASSES)
        return self._forecast.promise(kind, self.revision - epoch)

    def on_admit(self, visit: Visit) -> None:
        names, grain = self._names.of(visit), self._grain
        parts, known, turn = self._recall(names)
        size = min(_LAST, max(0, (len(names) - known).bit_length() - 1) // 2)
        stop, raw = len(names), names.tobytes()
        for start, uses in (Part(known, 1), *reversed(parts)):
            kind = turn if uses == 1 else _LAST + min((uses - 1).bit_length(), _LAST + 1)
            label = self.revision * NUM_CLASSES + (kind := 4 * kind + size)
            if start < stop:
                head = (label << 8 | uses).to_bytes(9, "little")
                self._records[names.item(start)] = (
                    head + raw[NAME_BYTES * start : NAME_BYTES * stop]
                )
                self._forecast.arrive(kind, stop - start)
            visit.labels[max(start * grain, visit.hit_blocks if uses == 1 and known else 0)] = label
            stop = start
        familiar = min(visit.hit_blocks, known * grain)
        self._progress += len(visit.tokens) // self._block_size - familiar
        if self._progress * EPOCHS_A_POOL >= self._num_blocks:
            self._end_epoch()

    def _recall(self, names: NDArray[np.uint64]) -> tuple[list[Part], int, int]:
        """Take a prompt's known grains out of the records. Says how many, and the prompt's turn."""
        parts: list[Part] = []
        known = turn = 0
        while known < len(names) and (record := self._records.pop(names.item(known), None)):
            label, uses = divmod(int.from_bytes(record[:9], "little"), 256)
            epoch, kind = divmod(label, NUM_CLASSES)
            if (age := self.revision - epoch) >= HORIZON:
                break
            count = (len(record) - 9) // NAME_BYTES
            ours = names[known : known + count]
            if record[9:] != ours.tobytes():
                theirs = np.frombuffer(record, np.uint64, offset=9)
                count = int(np.count_nonzero(theirs[: len(ours)] == ours))
                self._records[theirs.item(count)] = record[:9] + record[9 + NAME_BYTES * count :]
            self._forecast.come_back(kind, age, count)
            turn = min(_LAST, kind // 4 + 1) if uses == 1 else 0
            uses = min(MOST_USES, uses + 1)
            if not parts or parts[-1].uses != uses:
                parts.append(Part(known, uses))
            known += count
        return parts, known, turn

    def _end_epoch(self) -> None:
        self._progress, self.revision = 0, self.revision + 1
        self._forecast.learn()
        if not self.revision % _SWEEP_EVERY:
            oldest = (self.revision - HORIZON + 1) * NUM_CLASSES
            self._records = {
                name: record
                for name, record in self._records.items()
                if int.from_bytes(record[1:9], "little") >= oldest
            }
