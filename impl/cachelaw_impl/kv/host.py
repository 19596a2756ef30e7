"""Host memory for evicted blocks, and how transfers are batched into few, contiguous copies."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import torch

from cachelaw_impl.prefix import Transfer


def chunk_lengths(slots: int, slot_bytes: int) -> Iterator[int]:
    """Slots for each allocation. torch rounds a pinned one up to a power of two, which could nearly
    double a single large one. These fall short of a power of two by less than a slot each."""
    while slots:
        power_of_two = 1 << (slots * slot_bytes).bit_length() - 1
        yield (length := max(1, power_of_two // slot_bytes))
        slots -= length


class HostSlots:
    """Numbered slots of one shape, each contiguous."""

    def __init__(
        self, slots: int, shape: tuple[int, ...], dtype: torch.dtype, beside: torch.device
    ) -> None:
        self.slot_bytes = torch.Size(shape).numel() * dtype.itemsize
        lengths = list(chunk_lengths(slots, self.slot_bytes))
        device, pinned = "meta" if beside.type == "meta" else "cpu", beside.type == "cuda"
        self.chunks = [
            torch.empty((length, *shape), dtype=dtype, device=device, pin_memory=pinned)
            for length in lengths
        ]
        self._starts = [0, *accumulate(lengths)]

    def __len__(self) -> int:
        return self._starts[-1]

    def views(self, slots: Sequence[int]) -> Iterator[tuple[slice, torch.Tensor]]:
        """The memory of the slots in as few pieces as can be, each with its part of the list."""
        first = 0
        for end, slot in enumerate(slots, 1):
            if end == len(slots) or slots[end] != slot + 1 or slot + 1 in self._starts:
                chunk = bisect_right(self._starts, slot) - 1
                offset = slots[first] - self._starts[chunk]
                yield slice(first, end), self.chunks[chunk][offset : offset + end - first]
                first = end


def batches(transfers: Iterable[Transfer], most: int) -> Iterator[list[Transfer]]:
    """Consecutive transfers, up to `most`, whose order among themselves cannot matter: they go the
    same way, to different targets. Each batch is sorted by slot."""
    batch: dict[int, Transfer] = {}
    outward = None
    for transfer in transfers:
        to_host, block, slot = transfer
        target = slot if to_host else block
        if batch and (to_host != outward or target in batch or len(batch) == most):
            yield sorted(batch.values(), key=lambda each: each[2])
            batch = {}
        batch[target], outward = transfer, to_host
    if batch:
        yield sorted(batch.values(), key=lambda each: each[2])
