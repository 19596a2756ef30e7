"""What stands in for the mover of bytes of `OffloadingConnector`, which needs a GPU."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from cachelaw.adapters.scheduler_device import Device
from cachelaw.engines.vllm.releases import since

_API = import_module(f"vllm.v1.kv_offload.{'base' if since('0.25.0') else 'worker.worker'}")
_NAMES_RESULTS = since("0.16.0")
_Base: Any = getattr(_API, "OffloadingHandler", _API.OffloadingWorker)


class Mover(_Base):  # type: ignore[misc]
    """Like the real one, it has a stream for stores, for loads, and for loads that are awaited."""

    device: Device
    request_of: Callable[[int], str]
    """Whose load a job is."""

    def __init__(self, blocks_per_chunk: int, first_address: int) -> None:
        self._blocks_per_chunk, self._first_address = blocks_per_chunk, first_address

    def submit_store(self, job_id: int, on_device: Any, on_host: Any) -> bool:
        self.device.store(job_id, self._pairs(on_device, on_host), stream="stores")
        return True

    def submit_load(
        self, job_id: int, on_host: Any, on_device: Any, expedited: bool = False
    ) -> bool:
        pairs = ((source, target) for target, source in self._pairs(on_device, on_host))
        stream = "awaited loads" if expedited else "loads"
        self.device.load(job_id, pairs, [self.request_of(job_id)], stream=stream)
        return True

    def transfer_async(self, job_id: int, ends: tuple[Any, Any]) -> bool:
        """Before 0.25, one call served both directions."""
        submit = self.submit_store if ends[0].medium() == "GPU" else self.submit_load
        return submit(job_id, *ends)

    def get_finished(self) -> list[Any]:
        ended: list[Any] = self.device.poll()
        return [_API.TransferResult(*each) for each in ended] if _NAMES_RESULTS else ended

    def wait(self, job_ids: set[int]) -> None:
        self.device.wait(job_ids)

    make_compute_wait = wait

    def _pairs(self, on_device: Any, on_host: Any) -> Iterator[tuple[int, int]]:
        """Each block of the device with its place on the host, where a chunk has several."""
        size, chunks = self._blocks_per_chunk, iter(on_host.block_ids.tolist())
        if hasattr(on_device, "ptrs"):  # From 0.35.
            blocks = (int(address) - self._first_address for address in on_device.ptrs)
            counts = on_device.group_block_counts
        else:
            blocks = (int(block) for block in on_device.block_ids)
            counts = getattr(on_device, "group_sizes", [len(on_device.block_ids)])
        # Where the first block's index is not given, the last block ends a chunk.
        firsts = getattr(on_device, "block_indices", None) or [-count % size for count in counts]
        for count, first in zip(counts, firsts, strict=True):
            for index in range(first, first + count):
                if index == first or index % size == 0:
                    chunk = next(chunks)
                yield next(blocks), chunk * size + index % size
