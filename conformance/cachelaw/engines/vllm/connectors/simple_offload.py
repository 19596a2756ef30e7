"""The scheduler half of `SimpleCPUOffloadConnector`. Its worker half needs CUDA, and is played."""

from contextlib import suppress
from typing import Any

from vllm.v1.outputs import KVConnectorOutput
from vllm.v1.simple_kv_offload.metadata import SimpleCPUOffloadWorkerMetadata

from cachelaw.engines.vllm.scheduler_core import VllmScheduler
from cachelaw.engines.vllm.scheduler_groups import BLOCK_BYTES
from cachelaw_spec import scheduler

OPTIONS = ("lazy",)


class SimpleOffload(VllmScheduler):
    """A step has at most one load and one store, each for several requests, on two streams."""

    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        self._pending: dict[Any, tuple[str, int]] = {}

    def transfer_config(self) -> dict[str, Any]:
        extra = {
            "cpu_bytes_to_use": (self.config.host_blocks + 1) * BLOCK_BYTES,
            "lazy_offload": "lazy" in self.config.options,
        }
        return {"kv_connector": "SimpleCPUOffloadConnector", "kv_connector_extra_config": extra}

    def forget(self, reset: scheduler.Reset) -> bool:
        with suppress(NotImplementedError):  # Which is how it refuses, before 0.24.
            return super().forget(reset)
        return False

    def flush(self, output: Any) -> None:
        if output.kv_connector_metadata.need_flush:
            self.device.wait(self._pending)

    def start_loads(self, output: Any) -> None:
        orders = output.kv_connector_metadata
        if orders.load_cpu_blocks:
            pairs = zip(orders.load_cpu_blocks, orders.load_gpu_blocks, strict=True)
            requests = orders.load_event_to_reqs.get(orders.load_event, ())
            self.device.load(self._job("load", orders.load_event), pairs, requests, stream="loads")

    def finish_step(self, output: Any) -> Any:
        orders = output.kv_connector_metadata
        if orders.store_gpu_blocks:
            pairs = zip(orders.store_gpu_blocks, orders.store_cpu_blocks, strict=True)
            self.device.store(self._job("store", orders.store_event), pairs, stream="stores")
        loaded, stored = set[str](), {}
        for kind, event in (self._pending.pop(each.job) for each in self.device.poll()):
            if kind == "load":
                loaded.update(orders.load_event_to_reqs.get(event, ()))
            else:
                stored[event] = 1
        return KVConnectorOutput(
            finished_recving=loaded or None,
            kv_connector_worker_meta=SimpleCPUOffloadWorkerMetadata(stored) if stored else None,
        )

    def held_on_host(self) -> int:
        pool = self.engine.connector.scheduler_manager.cpu_block_pool
        return int(pool.num_gpu_blocks - 1 - pool.get_num_free_blocks())

    def _job(self, kind: str, event: int) -> tuple[str, int]:
        return self._pending.setdefault((kind, event), (kind, event))
