"""vLLM's CPU platform, with no need of compiled ops or of Triton."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import CpuArchEnum

from cachelaw.engines.vllm.whole.plugins import IS_INTERPRETED


class PlainCpu(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def get_cpu_architecture(cls) -> Any:
        return CpuArchEnum.OTHER  # On x86, vLLM insists on Triton.

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return not IS_INTERPRETED

    @classmethod
    def import_kernels(cls) -> None:
        from cachelaw.engines.vllm.whole import ops

        ops.install()

    @classmethod
    def get_attn_backend_cls(cls, *_args: Any, **_kwargs: Any) -> str:
        return f"{__package__}.attention.ExactBackend"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        """Keep two settings as a GPU has them, which vLLM changes for a CPU's speed."""
        scheduler, parallel = vllm_config.scheduler_config, vllm_config.parallel_config
        kept = scheduler.async_scheduling, parallel.distributed_executor_backend
        super().check_and_update_config(vllm_config)
        scheduler.async_scheduling, parallel.distributed_executor_backend = kept
