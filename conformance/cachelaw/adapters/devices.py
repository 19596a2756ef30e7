"""A check takes no GPU that it was not asked to: another job may be using it.

Nor does CUDA survive the fork by which a check gets its workers, once it has been started.
"""

import os

VARIABLE = "CACHELAW_DEVICE"


def asked_device() -> str:
    """Where an adapter that can use a GPU puts its tensors."""
    return os.environ.get(VARIABLE) or "cpu"


def hide_gpus() -> None:
    """From this process and its children. Call it before importing an engine that looks for one."""
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
