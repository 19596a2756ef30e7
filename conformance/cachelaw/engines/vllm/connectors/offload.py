"""Both halves of `OffloadingConnector`, with only the mover of bytes replaced."""

from importlib import import_module
from typing import Any

import torch
from vllm.v1.kv_offload import cpu

from cachelaw.engines.vllm import scheduler_groups
from cachelaw.engines.vllm.connectors.offload_mover import Mover
from cachelaw.engines.vllm.connectors.real_worker import WithRealWorkerHalf
from cachelaw.engines.vllm.releases import since
from cachelaw.engines.vllm.scheduler_groups import BLOCK_BYTES
from cachelaw_spec import scheduler

_CHUNKS = "chunks of two blocks"
_SETTINGS: dict[str, tuple[str, dict[str, Any]]] = {
    "arc": ("0.15.0", {"eviction_policy": "arc"}),
    "stores answers": ("0.23.0", {"offload_prompt_only": False}),
    "stores on second use": ("0.18.0", {"store_threshold": 2}),
    "stores on preemption": ("0.35.0", {"store_trigger": "on_preemption"}),
    _CHUNKS: ("0.15.0", {"blocks_per_chunk": 2}),
    "synchronous loads": ("0.35.0", {"sync_load_budget_bytes": 4 * BLOCK_BYTES}),
    "events": ("0.24.0", {"self_describing_kv_events": True}),
}
"""Each option's first release, and its part of `kv_connector_extra_config`."""
OPTIONS = tuple(option for option, (first, _) in _SETTINGS.items() if since(first))

_Spec: Any = getattr(cpu, "CPUOffloadingSpec", None)  # Until 0.18.
_Spec = _Spec or import_module(f"{cpu.__name__}.spec").CPUOffloadingSpec


class PlayedSpec(_Spec):  # type: ignore[misc]
    mover: Mover

    def get_worker(self, kv_caches: Any) -> Mover:
        return self.mover


class Offload(WithRealWorkerHalf):
    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        # A byte for each block, so that an address says which block it is.
        memory = torch.empty((config.num_blocks + 1, 1), dtype=torch.int8)
        self._mover = Mover(1 + (_CHUNKS in config.options), memory.data_ptr())
        self._mover.device, self._half = self.device, self.worker.connector_worker
        if hasattr(self._half, "_init_worker"):  # From 0.25.
            self._half.spec.mover = self._mover
            self._half._init_worker(_canonical(memory, len(config.layers)))
        else:
            self._half.worker = self._mover

    def transfer_config(self) -> dict[str, Any]:
        size = BLOCK_BYTES if since("0.20.0") else scheduler_groups.page_bytes(self.config)
        extra = {
            "spec_name": PlayedSpec.__name__,
            "spec_module_path": __name__,
            "cpu_bytes_to_use": max(2, self.config.host_blocks) * size,
        }
        for option in self.config.options:
            extra |= _SETTINGS[option][1] if option in _SETTINGS else {}
        if self.config.state_groups:  # It refuses this with a recurrent state.
            extra.pop("store_trigger", None)
        if "store_trigger" in extra:  # Which always stores answers, and refuses to be told so.
            extra.pop("offload_prompt_only", None)
        if not since("0.26.0") and extra.pop("blocks_per_chunk", None):
            extra["block_size"] = 2 * self.config.block_size
        return {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": extra}

    def start_loads(self, output: Any) -> None:
        jobs = getattr(output.kv_connector_metadata, "load_jobs", None)  # From 0.21.
        self._mover.request_of = lambda job: jobs[job].req_id if jobs else self._half._jobs[job][0]
        super().start_loads(output)

    def held_on_host(self) -> int:
        """Older releases do not count their pinned chunks, so there only the device is checked."""
        manager = self.engine.connector.connector_scheduler.manager
        if not hasattr(manager, "_num_evictable_cache_chunks"):
            return 0
        used = manager._num_allocated_chunks - len(manager._free_list)
        return int(used - manager._num_evictable_cache_chunks)


def _canonical(memory: torch.Tensor, groups: int) -> Any:
    base = import_module("vllm.v1.kv_offload.base")
    references = [[base.CanonicalKVCacheRef(0, 1)] for _ in range(groups)]
    return base.CanonicalKVCaches([base.CanonicalKVCacheTensor(memory, 1)], references)
