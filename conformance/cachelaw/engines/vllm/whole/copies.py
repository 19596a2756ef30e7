"""A device's copy engine, for the two offloading connectors on a CPU.

Their own code issues each copy on a stream, and asks or waits for an event. Here a copy reads its
source only when it lands: in a step that does not hold copies back, or when something waits for it.
"""

import ctypes
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from vllm.platforms import current_platform
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec
from vllm.v1.simple_kv_offload import copy_backend, cuda_mem_ops, worker

from cachelaw.engines.vllm import releases


@dataclass(eq=False)
class _Copy:
    after: tuple["_Copy", ...]
    pieces: list[tuple[int, int, int]]
    """The target, the source and the length of each."""
    has_landed: bool = False

    def land(self) -> None:
        if not self.has_landed:
            _wait(self.after)
            for piece in self.pieces:
                ctypes.memmove(*piece)
            self.has_landed, self.after = True, ()


under_way: list[_Copy] = []


def land_all() -> None:
    _wait(under_way)
    under_way.clear()


def forget() -> None:
    """Before an engine's memory goes."""
    under_way.clear()
    _Stream.by_handle.clear()


def _wait(copies: Sequence[_Copy]) -> None:
    for each in copies:
        each.land()


class _Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.copies: tuple[_Copy, ...] = ()

    def record(self, stream: "_Stream | None" = None) -> None:
        self.copies = (stream or _Stream.current).copies

    def query(self) -> bool:
        return all(each.has_landed for each in self.copies)

    def synchronize(self) -> None:
        _wait(self.copies)

    def wait(self, stream: "_Stream | None" = None) -> None:
        (stream or _Stream.current).wait_event(self)

    def elapsed_time(self, _end: "_Event") -> float:
        return 1.0


class _Stream:
    current: ClassVar["_Stream"]
    by_handle: ClassVar[dict[int, "_Stream"]] = {}
    device = torch.device("cpu")
    _handles = itertools.count(1)

    def __init__(self, *_: Any, **__: Any) -> None:
        self.copies: tuple[_Copy, ...] = ()
        """What comes before anything that is issued on it now."""
        self.cuda_stream = next(self._handles)
        self.by_handle[self.cuda_stream] = self

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, 0

    def wait_event(self, event: "_Event | _Stream") -> None:
        if self is _COMPUTE:  # Its work is done as it is issued.
            _wait(event.copies)
        else:
            both = dict.fromkeys(self.copies + event.copies)
            self.copies = tuple(each for each in both if not each.has_landed)

    wait_stream = wait_event

    def copy(self, targets: Any, sources: Any, lengths: Any) -> None:
        self.copies = (_Copy(self.copies, list(zip(targets, sources, lengths, strict=True))),)
        under_way.extend(self.copies)


_Stream.current = _COMPUTE = _Stream()


@contextmanager
def _on(stream: _Stream) -> Iterator[None]:
    before, _Stream.current = _Stream.current, stream
    try:
        yield
    finally:
        _Stream.current = before


def _swap_blocks_batch(sources: Any, targets: Any, lengths: Any, *_: Any, **__: Any) -> None:
    _Stream.current.copy(targets.tolist(), sources.tolist(), lengths.tolist())


def _memcpy_batch(targets: int, sources: int, lengths: int, count: int, *rest: Any) -> int:
    arrays = [(ctypes.c_uint64 * count).from_address(each) for each in (targets, sources, lengths)]
    _Stream.by_handle[rest[-1]].copy(*arrays)
    return 0


class _PromptBackend(copy_backend.DmaCopyBackend):  # type: ignore[misc]
    """Waits until vLLM's thread has issued the copy, so that a history repeats."""

    def launch_copy(self, *args: Any, events_list: list[Any], **kwargs: Any) -> None:
        issued = len(events_list)
        super().launch_copy(*args, events_list=events_list, **kwargs)
        while len(events_list) == issued and self._thread.is_alive():
            time.sleep(1e-5)


class AnyDeviceSpec(CPUOffloadingSpec):  # type: ignore[misc]
    """vLLM's, without its refusal to run on a CPU."""

    _worker: Any

    def get_worker(self, kv_caches: Any) -> Any:
        self._worker = self._worker or self.create_worker(kv_caches)
        return self._worker


def install() -> None:
    """Call it after vLLM's CPU worker is imported, whose own placeholders these replace."""
    stand_ins = {"Stream": _Stream, "stream": _on, "current_stream": lambda *_: _Stream.current}
    for module in (torch.cuda, torch.accelerator, current_platform):
        vars(module).update(stand_ins)
    for module in (torch, torch.cuda):
        vars(module).update(Event=_Event, Stream=_Stream)
    torch.ops._C_cache_ops.swap_blocks_batch = _swap_blocks_batch
    cuda_mem_ops._batch_memcpy = _memcpy_batch, 1
    worker.DmaCopyBackend = _PromptBackend
    if releases.since("0.36.0"):
        from vllm.v1.kv_offload.cpu.platforms.factory import DeviceRuntimeFactory

        DeviceRuntimeFactory.register(current_platform._enum, f"{__package__}.runtime", "Runtime")
