"""From 0.36.0 a platform names its copy engine. Ours is vLLM's, on the streams of `copies`."""

from typing import Any

import torch
from vllm.v1.kv_offload.cpu.engines.torch import TorchCopyEngine, TorchEngineConfig
from vllm.v1.kv_offload.cpu.platforms.base import DeviceRuntime, RuntimeCapabilities


class Runtime(DeviceRuntime):  # type: ignore[misc]
    capabilities = RuntimeCapabilities(cpu_offload=True)

    def create_copy_engine(self, *, device_to_cpu: bool, **_: Any) -> Any:
        config = TorchEngineConfig(torch.cuda, torch.ops._C_cache_ops.swap_blocks_batch)
        return TorchCopyEngine(config, device_to_cpu=device_to_cpu)
