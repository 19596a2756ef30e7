"""Block tables and slot mappings for a whole batch, as device tensors."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from cachelaw_impl.kv.upload import upload
from cachelaw_impl.prefix import UnknownRequestError

Blocks = Sequence[int] | NDArray[np.integer[Any]]


class Batch(NamedTuple):
    """One forward pass."""

    tables: torch.Tensor
    """int32 [request, block], padded with block 0."""
    positions: torch.Tensor
    """int64 [token]: where each token to compute stands in its request."""
    slots: torch.Tensor
    """int64 [token]: where its KV goes."""


class BatchTables:
    """A copy of the running requests' block tables on a device. A step sends only what changed."""

    def __init__(
        self,
        max_requests: int,
        max_blocks: int,
        block_size: int,
        device: torch.device | str = "cpu",
    ) -> None:
        if min(max_requests, max_blocks, block_size) < 1:
            raise ValueError("every size must be at least 1")
        self._block_size, self._max_blocks = block_size, max_blocks
        self._tables = torch.zeros((max_requests, max_blocks), dtype=torch.int32, device=device)
        self._lengths = np.zeros(max_requests, np.int64)
        self._rows: dict[Hashable, int] = {}
        self._spare_rows = list(range(max_requests))
        self._unsent: dict[int, list[int]] = {}  # The end of each row that the device lacks.

    def add(self, request: Hashable, table: Blocks) -> None:
        """Enter a request that was admitted or resumed, with its whole block table."""
        if request in self._rows:
            raise ValueError(f"request {request!r} already has a table")
        if not self._spare_rows:
            raise ValueError(f"there is room for only {len(self._rows)} requests")
        self._append(self._spare_rows[-1], table)
        self._rows[request] = self._spare_rows.pop()

    def extend(self, request: Hashable, blocks: Blocks) -> None:
        """Append the new blocks of an allocation."""
        self._append(self._row(request), blocks)

    def remove(self, request: Hashable) -> None:
        row = self._row(request)
        del self._rows[request]
        self._unsent.pop(row, None)
        self._lengths[row] = 0
        self._spare_rows.append(row)

    def step(self, requests: Sequence[Hashable], starts: Blocks, counts: Blocks) -> Batch:
        """The tensors for a pass that computes `counts` tokens of the requests from `starts` on."""
        if not 0 < len(requests) == len(starts) == len(counts):
            raise ValueError("a step has at least one request, with a start and a count for each")
        rows = np.array([self._row(request) for request in requests])
        first, sizes, lengths = np.asarray(starts), np.asarray(counts), self._lengths[rows]
        outside = (first < 0) | (sizes < 0) | (first + sizes > lengths * self._block_size)
        if outside.any():
            raise ValueError(
                f"request {requests[outside.argmax()]!r} has no slots for those tokens"
            )
        self._send_changes()

        # Every size comes from the host, so that nothing has to be read back from the device.
        total, width, device = int(sizes.sum()), int(lengths.max()), self._tables.device
        shifts = first - (sizes.cumsum() - sizes)
        row, shift, size, length = upload(np.stack([rows, shifts, sizes, lengths]), device)
        tables = self._tables[:, :width].index_select(0, row)
        tables *= torch.arange(width, device=device) < length[:, None]
        owner = torch.repeat_interleave(size, output_size=total)
        positions = torch.arange(total, device=device) + shift[owner]
        blocks = tables[owner, positions // self._block_size].long()
        return Batch(tables, positions, blocks * self._block_size + positions % self._block_size)

    def _row(self, request: Hashable) -> int:
        if request not in self._rows:
            raise UnknownRequestError(f"there is no table for request {request!r}")
        return self._rows[request]

    def _append(self, row: int, blocks: Blocks) -> None:
        if (length := self._lengths[row] + len(blocks)) > self._max_blocks:
            raise ValueError(f"a table of {length} blocks is over the limit of {self._max_blocks}")
        if len(blocks):
            self._unsent.setdefault(row, []).extend(np.asarray(blocks).tolist())
            self._lengths[row] = length

    def _send_changes(self) -> None:
        places: list[int] = []
        blocks: list[int] = []
        for row, unsent in self._unsent.items():
            end = row * self._max_blocks + int(self._lengths[row])
            places += range(end - len(unsent), end)
            blocks += unsent
        if blocks:
            place, block = upload(np.array([places, blocks]), self._tables.device)
            self._tables.view(-1).index_copy_(0, place, block.int())
        self._unsent.clear()
