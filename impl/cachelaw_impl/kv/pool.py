"""The paged KV memory, and its tier in host memory."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from cachelaw_impl.kv.host import HostSlots, batches
from cachelaw_impl.kv.upload import upload
from cachelaw_impl.prefix import Transfer

STAGING_BYTES = 2**26
"""The most device memory that a transfer borrows, unless one block is larger."""


class KVPool:
    """Keys and values for blocks 1 to `num_blocks` of every layer. Block 0 is there for padding.

    A slot is `block * block_size + offset`. Indices that are already tensors are not checked, since
    that would wait for the device. No call synchronises with it.
    """

    def __init__(
        self,
        *,
        num_layers: int,
        num_blocks: int,
        block_size: int,
        num_heads: int,
        head_size: int,
        dtype: torch.dtype = torch.float16,
        device: torch.device | str = "cpu",
        host_blocks: int = 0,
    ) -> None:
        if min(num_layers, num_blocks, block_size, num_heads, head_size) < 1 or host_blocks < 0:
            raise ValueError("every size must be at least 1, and host_blocks at least 0")
        if not dtype.is_floating_point:
            raise TypeError(f"dtype must be a floating-point type, not {dtype}")
        self._dtype, self._token_shape = dtype, (num_heads, head_size)
        # Only bits are moved, and float8 lacks index_copy_ on the CPU.
        self._bits = torch.uint8 if dtype.itemsize == 1 else dtype
        block = (block_size, num_heads, head_size)
        self._data = torch.zeros(
            (num_layers, 2, num_blocks + 1, *block), dtype=self._bits, device=device
        )
        self._device = self._data.device
        self._host = HostSlots(host_blocks, (num_layers, 2, *block), self._bits, self._device)
        self._over_a_bus = self._device.type != "cpu"
        self._copies_done: torch.cuda.Event | None = None  # While they may be running.

    def layer(self, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Views of a layer's keys and values, [block, offset, head, size], for a paged kernel.

        They stay valid, also in a CUDA graph. A kernel on another stream than the transfers' must
        ask for them in every step: it is this call that makes its stream wait.
        """
        keys, values = self._ready()[layer].view(self._dtype)
        return keys, values

    def write(
        self, layer: int, slots: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
    ) -> None:
        """Store keys and values, each [token, head, size], at distinct slots."""
        expected = (len(slots), *self._token_shape)
        for name, rows in (("keys", keys), ("values", values)):
            if rows.shape != expected or rows.dtype != self._dtype or rows.device != self._device:
                raise ValueError(
                    f"{name} must be {self._dtype} of shape {expected} on {self._device}, "
                    f"not {rows.dtype} of shape {tuple(rows.shape)} on {rows.device}"
                )
        for half, rows in zip(self._ready()[layer], (keys, values), strict=True):
            half.flatten(0, 1).index_copy_(0, slots, rows.detach().view(self._bits))

    def gather(
        self, layer: int, tables: torch.Tensor, out: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The keys and values behind block tables [..., block], each [..., position, head, size].

        `out`, a contiguous tensor of shape [2, ..., position, head, size], spares an allocation.
        """
        data = self._ready()[layer]
        shape = (2, *tables.shape[:-1], tables.shape[-1] * data.shape[2], *self._token_shape)
        if out is None:
            out = torch.empty(shape, dtype=self._dtype, device=self._device)
        elif out.shape != shape or out.dtype != self._dtype or not out.is_contiguous():
            raise ValueError(f"out must be a contiguous {self._dtype} tensor of shape {shape}")
        for half, target in zip(data, out.view(self._bits), strict=True):
            rows = target.view(tables.numel(), *half.shape[1:])
            torch.index_select(half, 0, tables.flatten(), out=rows)
        return out[0], out[1]

    def read_states(
        self, layer: int, blocks: torch.Tensor, shape: Sequence[int], dtype: torch.dtype
    ) -> torch.Tensor:
        """The recurrent states in these blocks, [block, *shape]. Block 0 has all zeros.

        A state lies in the bytes that a block otherwise has for a layer's keys and values.
        """
        size = math.prod(shape) * dtype.itemsize
        parts = [half.index_select(0, blocks) for half in self._state_bytes(layer, size)]
        return torch.cat(parts, 1).view(dtype).view(len(blocks), *shape)

    def write_states(self, layer: int, blocks: torch.Tensor, states: torch.Tensor) -> None:
        """Store states, [block, ...] of any dtype, in distinct blocks other than 0."""
        if states.ndim < 2 or len(states) != len(blocks) or states.device != self._device:
            raise ValueError(
                f"states must have a row for each of {len(blocks)} blocks, on {self._device}, "
                f"not the shape {tuple(states.shape)} on {states.device}"
            )
        rows = states.detach().flatten(1).contiguous().view(torch.uint8)
        first, second = self._state_bytes(layer, rows.shape[1])
        first.index_copy_(0, blocks, rows[:, : first.shape[1]])
        second.index_copy_(0, blocks, rows[:, first.shape[1] :])

    def zero_blocks(self, blocks: Sequence[int]) -> None:
        """What a state leaves behind may read as NaN, which a masked attention kernel spreads."""
        for block in blocks:
            self._check_block(block)
        self._ready().index_fill_(2, upload(np.array(blocks, np.int64), self._device), 0)

    def copy_blocks(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """Copy blocks in every layer. All sources are read before any target is written."""
        if not len(sources) == len(targets) == len(set(targets)):
            raise ValueError("each source needs a target of its own")
        for block in (*sources, *targets):
            self._check_block(block)
        source, target = upload(np.array([sources, targets]), self._device)
        data = self._ready()
        data.index_copy_(2, target, data.index_select(2, source))

    def transfer(self, transfers: Sequence[Transfer]) -> None:
        """Start the copies of `PrefixCache.take_transfers`, in order.

        On CUDA they are queued on the current stream, so whatever follows there, the replay of a
        graph included, sees them done. Every call here on another stream makes that wait for them.
        """
        for _, block, slot in transfers:
            self._check_block(block)
            if not 0 <= slot < len(self._host):
                raise IndexError(f"there is no host slot {slot} among {len(self._host)}")
        if not transfers:
            return
        data = self._ready()
        for batch in batches(transfers, max(1, STAGING_BYTES // self._host.slot_bytes)):
            (to_host, *_), blocks, slots = zip(*batch, strict=True)
            if self._over_a_bus:
                self._stage(to_host, blocks, slots)
                continue
            for part, there in self._host.views(slots):  # Staging would only copy twice.
                for block, slot in zip(blocks[part], there, strict=True):
                    here = data.select(2, block)
                    target, source = (slot, here) if to_host else (here, slot)
                    target.copy_(source)
        if data.is_cuda and not torch.cuda.is_current_stream_capturing():
            self._copies_done = torch.cuda.current_stream(self._device).record_event()

    def _stage(self, to_host: bool, blocks: Sequence[int], slots: Sequence[int]) -> None:
        """A block lies in pieces, two for each layer. One kernel gathers or scatters those of the
        whole batch, so that each stretch of slots crosses the bus as one contiguous copy."""
        pieces, shape = self._data.flatten(0, 2), self._data.shape
        firsts = np.arange(0, len(pieces), shape[2])
        index = upload(np.add.outer(blocks, firsts).ravel(), self._device)
        staged = (
            pieces.index_select(0, index) if to_host else pieces.new_empty((len(index), *shape[3:]))
        )
        by_block = staged.view(len(blocks), *shape[:2], *shape[3:])
        for part, there in self._host.views(slots):
            target, source = (there, by_block[part]) if to_host else (by_block[part], there)
            target.copy_(source, non_blocking=True)
        if not to_host:
            pieces.index_copy_(0, index, staged)

    def _state_bytes(self, layer: int, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Views, [block, byte], of a state's start among the keys and its rest in the values."""
        keys, values = self._ready()[layer].flatten(2).view(torch.uint8)
        if size > 2 * (half := keys.shape[1]):
            raise ValueError(f"a state of {size} bytes does not fit a layer's block of {2 * half}")
        return keys[:, :size], values[:, : max(0, size - half)]

    def _ready(self) -> torch.Tensor:
        """The data, once the current stream is behind the transfers.

        A capture may neither wait for an event from outside it nor ask about one. It need not: it
        runs nothing, and its replay is ordered by the stream that it is replayed on.
        """
        if self._copies_done is not None and not torch.cuda.is_current_stream_capturing():
            if self._copies_done.query():
                self._copies_done = None
            else:
                torch.cuda.current_stream(self._device).wait_event(self._copies_done)
        return self._data

    def _check_block(self, block: int) -> None:
        if not 1 <= block < self._data.shape[2]:
            raise IndexError(f"there is no block {block} among 1 to {self._data.shape[2] - 1}")
