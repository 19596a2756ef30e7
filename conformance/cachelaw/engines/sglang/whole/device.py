"""Stand-ins for what a GPU does: streams, events, pinned memory and the copies between tiers.

A forward pass runs at once. A copy on a stream of its own lands as late as CUDA would let it: when
something waits for it, or when `land_copies` is called.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from sglang.srt.arg_groups import mamba_hook
from sglang.srt.mem_cache.pool_host import common, mha

_COPYING: list["Stream"] = []


class Stream:
    def __init__(self, priority: int = 0) -> None:
        self.pending: deque[Callable[[], None]] = deque()
        self.landed = 0

    @property
    def submitted(self) -> int:
        return self.landed + len(self.pending)

    def land(self, count: int) -> None:
        while self.landed < count:
            self.pending.popleft()()
            self.landed += 1

    def synchronize(self) -> None:
        self.land(self.submitted)

    def wait_stream(self, stream: "Stream") -> None:
        stream.land(stream.submitted)

    def wait_event(self, event: "Event") -> None:
        event.synchronize()

    def record_event(self) -> "Event":
        event = Event()
        event.record(self)
        return event


class Event:
    def __init__(self) -> None:
        self._stream, self._count = Stream(), 0

    def record(self, stream: Stream | None = None) -> None:
        self._stream = stream or torch.cpu.current_stream()
        self._count = self._stream.submitted

    def query(self) -> bool:
        return self._stream.landed >= self._count

    def synchronize(self) -> None:
        self._stream.land(self._count)

    def wait(self, stream: Stream | None = None) -> None:
        self.synchronize()


def install() -> None:
    """Only in a process that will build a scheduler, and do nothing else."""
    torch.cpu.Stream, torch.cpu.Event = Stream, Event
    torch.cpu.stream(Stream()).__enter__()
    torch.Tensor.pin_memory = lambda tensor: tensor
    common._cuda_host_register = lambda *_: None
    mha.transfer_kv_direct = _transfer
    # SGLang allows snapshots of a state where its kernels can write them. The exact model can.
    mamba_hook._platform_supports_mamba_cache_extra_buffer = lambda: True


def delay_copies_of(transfers: Any) -> None:
    """Copies on the streams of this `L2TransferEngine` no longer land at once."""
    _COPYING.extend(each for each in vars(transfers).values() if isinstance(each, Stream))


def land_copies() -> None:
    for stream in _COPYING:
        stream.synchronize()


def _transfer(
    src_layers: Sequence[torch.Tensor],
    dst_layers: Sequence[torch.Tensor],
    src_indices: torch.Tensor,
    dst_indices: torch.Tensor,
    page_size: int,
) -> None:
    """The indices are read now, as the real call does, and the KV when the copy lands."""
    sources, targets = src_indices.clone(), dst_indices.clone()

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def copy() -> None:
        for source, target in zip(src_layers, dst_layers, strict=True):
            target[targets] = source[sources]

    if (stream := torch.cpu.current_stream()) in _COPYING:
        stream.pending.append(copy)
    else:
        copy()
