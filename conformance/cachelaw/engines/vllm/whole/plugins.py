"""The entry points by which vLLM takes the exact model, and a CPU without compiled ops.

cachelaw's package declares neither. They are declared in a scratch folder, which only the processes
that cachelaw starts have on their path. This module imports vLLM late, as vLLM loads it while it is
still importing itself.
"""

import os
from pathlib import Path

from cachelaw.adapters.devices import asked_device

NAMES = ("cachelaw_platform", "cachelaw_model")
DRAFTER = "cachelaw"
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
"""Triton runs its kernels in numpy, so a CPU can have the GPU's model runner."""

ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_CPU_SIM_MULTI_NUMA": "0",  # If it is set, data-parallel ranks may share a NUMA node.
    "VLLM_TARGET_DEVICE": "cuda",  # vLLM's default. With `cpu`, it asks no platform plug-in.
}


def declare(folder: Path) -> None:
    """With this folder on its path, a vLLM process loads the plug-ins."""
    info = folder / "cachelaw_exact-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: cachelaw-exact\nVersion: 0\n")
    (info / "entry_points.txt").write_text(
        f"[vllm.platform_plugins]\n{NAMES[0]} = {__name__}:platform\n"
        f"[vllm.general_plugins]\n{NAMES[1]} = {__name__}:register_models\n"
    )


def platform() -> str | None:
    """On a GPU, vLLM keeps its own."""
    return f"{__package__}.platform.PlainCpu" if asked_device() == "cpu" else None


def register_models() -> None:
    from vllm.model_executor.models import ModelRegistry
    from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

    from cachelaw.engines.vllm.whole import model, vision

    for kind in (model.ExactText, model.ExactHybrid, vision.ExactVision):
        # Given a class's name instead, vLLM would import everything again in a subprocess.
        ModelRegistry.register_model(kind.__name__, kind)
    register_speculative_method(DRAFTER, f"{__package__}.drafts.DrafterConfig")
