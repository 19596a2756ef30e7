"""vLLM, releases 0.11.0 to 0.36.0, without a real model."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from cachelaw.adapters.devices import asked_device, hide_gpus

# Before vLLM is imported: a test run must not report usage.
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("DO_NOT_TRACK", "1")

PACKAGE: Any = importlib.util.find_spec("vllm")
if PACKAGE is None:
    raise ModuleNotFoundError("No module named 'vllm'", name="vllm")

IS_FIRST_ENGINE = Path(PACKAGE.origin).with_name("core").joinpath("evictor.py").exists()
"""A release before 0.11. It cannot be imported on a CPU, apart from its block evictor."""
_NVML = "vllm.third_party.pynvml"


def _choose_no_platform() -> None:
    """Left alone, vLLM asks the driver, which ignores hidden GPUs, and loads its CUDA kernels.

    Some releases ask while `vllm` itself is imported, so the driver's binding is absent until then.
    A process that is already using vLLM keeps the platform that it has.
    """
    if getattr(sys.modules.get("vllm.platforms"), "_current_platform", None) is not None:
        return
    modules: dict[str, Any] = sys.modules
    modules[_NVML] = None
    try:
        platforms: Any = importlib.import_module("vllm.platforms")
    finally:
        del modules[_NVML]
    platforms._current_platform = platforms.interface.UnspecifiedPlatform()


if asked_device() == "cpu":
    hide_gpus()
if not IS_FIRST_ENGINE:
    _choose_no_platform()
