"""Both halves of `OffloadingConnector`, with only the mover of bytes replaced."""

from collections.abc import Iterator
from typing import Any

import torch
from vllm.v1.kv_offload import base
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec

from cachelaw.adapters.scheduler_device import Device
from cachelaw.engines.vllm.connectors.real_worker import WithRealWorkerHalf
from cachelaw.engines.vllm.scheduler_groups import BLOCK_BYTES
from cachelaw_spec import scheduler

_SETTINGS: dict[str, dict[str, Any]] = {
    "arc": {"eviction_policy": "arc"},
    "stores answers": {"offload_prompt_only": False},
    "stores on second use": {"store_threshold": 2},
    "stores on preemption": {"store_trigger": "on_preemption"},
    "chunks of two blocks": {"blocks_per_chunk": 2},
    "synchronous loads": {"sync_load_budget_bytes": 4 * BLOCK_BYTES},
    "events": {"self_describing_kv_events": True},
}
OPTIONS = tuple(_SETTINGS)


class Mover(base.OffloadingWorker):  # type: ignore[misc]
    """Like the real one, it has a stream for stores, for loads, and for loads that are awaited."""

    device: Device
    requests: dict[int, str]

    def __init__(self, caches: Any, blocks_per_chunk: int) -> None:
        self._first_address = caches.tensors[0].tensor.data_ptr()
        self._blocks_per_chunk = blocks_per_chunk

    def submit_store(self, job_id: int, on_device: Any, on_host: Any) -> bool:
        self.device.store(job_id, self._pairs(on_device, on_host), stream="stores")
        return True

    def submit_load(
        self, job_id: int, on_host: Any, on_device: Any, expedited: bool = False
    ) -> bool:
        pairs = ((source, target) for target, source in self._pairs(on_device, on_host))
        stream = "awaited loads" if expedited else "loads"
        self.device.load(job_id, pairs, [self.requests[job_id]], stream=stream)
        return True

    def get_finished(self) -> list[Any]:
        return [base.TransferResult(*each) for each in self.device.poll()]

    def wait(self, job_ids: set[int]) -> None:
        self.device.wait(job_ids)

    make_compute_wait = wait

    def _pairs(self, on_device: Any, on_host: Any) -> Iterator[tuple[int, int]]:
        """Each block of the device with its place on the host, where a chunk has several."""
        if hasattr(on_device, "ptrs"):  # From 0.35.
            blocks = (int(address) - self._first_address for address in on_device.ptrs)
            counts = on_device.group_block_counts
        else:
            blocks, counts = (int(block) for block in on_device.block_ids), on_device.group_sizes
        size, chunks = self._blocks_per_chunk, iter(on_host.block_ids.tolist())
        for count, first in zip(counts, on_device.block_indices, strict=True):
            for index in range(first, first + count):
                if index == first or index % size == 0:
                    chunk = next(chunks)
                yield next(blocks), chunk * size + index % size


class PlayedSpec(CPUOffloadingSpec):  # type: ignore[misc]
    def get_worker(self, kv_caches: Any) -> Mover:
        return Mover(kv_caches, self.blocks_per_chunk)


class Offload(WithRealWorkerHalf):
    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        # A byte for each block, so that an address says which block it is.
        memory = base.CanonicalKVCacheTensor(
            torch.empty((config.num_blocks + 1, 1), dtype=torch.int8), 1
        )
        groups = [[base.CanonicalKVCacheRef(0, 1)] for _ in config.layers]
        self.worker.connector_worker._init_worker(base.CanonicalKVCaches([memory], groups))
        self._mover = self.worker.connector_worker.worker
        self._mover.device = self.device

    def transfer_config(self) -> dict[str, Any]:
        extra = {
            "spec_name": PlayedSpec.__name__,
            "spec_module_path": __name__,
            "cpu_bytes_to_use": max(2, self.config.host_blocks) * BLOCK_BYTES,
        }
        for option in self.config.options:
            extra |= _SETTINGS.get(option, {})
        if self.config.state_groups:  # It refuses this with a recurrent state.
            extra.pop("store_trigger", None)
        if "store_trigger" in extra:  # Which always stores answers, and refuses to be told so.
            extra.pop("offload_prompt_only", None)
        return {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": extra}

    def start_loads(self, output: Any) -> None:
        jobs = output.kv_connector_metadata.load_jobs
        self._mover.requests = {job: each.req_id for job, each in jobs.items()}
        super().start_loads(output)

    def held_on_host(self) -> int:
        """Older releases do not count their pinned chunks, so there only the device is checked."""
        manager = self.engine.connector.connector_scheduler.manager
        if not hasattr(manager, "_num_evictable_cache_chunks"):
            return 0
        used = manager._num_allocated_chunks - len(manager._free_list)
        return int(used - manager._num_evictable_cache_chunks)
