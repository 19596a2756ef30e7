"""A connector whose real worker half runs, and is called as vLLM's model runner calls it."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorRole
from vllm.v1.outputs import KVConnectorOutput

from cachelaw.engines.vllm.releases import call, takes
from cachelaw.engines.vllm.scheduler_core import VllmScheduler
from cachelaw_spec import scheduler


class WithRealWorkerHalf(VllmScheduler):
    context: Any = None
    """The forward context that `start_load_kv` gets."""

    def __init__(self, config: scheduler.Config) -> None:
        super().__init__(config)
        self.worker = type(self.engine.connector)(
            self.engine.vllm_config, KVConnectorRole.WORKER, self.engine.kv_cache_config
        )

    def flush(self, output: Any) -> None:
        if not takes(KVConnectorBase_V1.handle_preemptions, "preempted_req_ids"):  # From 0.19.
            self.worker.handle_preemptions(output.kv_connector_metadata)
        elif output.preempted_req_ids:
            self.worker.handle_preemptions(output.preempted_req_ids)
        self.worker.bind_connector_metadata(output.kv_connector_metadata)

    def start_loads(self, output: Any) -> None:
        self.worker.start_load_kv(self.context)

    def finish_step(self, output: Any) -> Any:
        self.worker.wait_for_save()
        if hasattr(self.worker, "get_transfer_results"):  # From 0.31.
            results = self.worker.get_transfer_results(output.finished_req_ids)
            sent, received = results.finished_sending, results.finished_recving
            failed = results.failed_recving
        else:
            (sent, received), failed = self.worker.get_finished(output.finished_req_ids), set()
        has_notes = hasattr(self.worker, "build_connector_worker_meta")  # From 0.18.
        finished = call(
            KVConnectorOutput,
            finished_sending=sent or None,
            finished_recving=received or None,
            failed_recving=failed,
            invalid_block_ids=self.worker.get_block_ids_with_load_errors(),
            kv_connector_worker_meta=has_notes and self.worker.build_connector_worker_meta(),
        )
        self.worker.clear_connector_metadata()
        return finished
