"""SGLang 1.0.1, 0.5.7 and 0.5.8, on a CPU and without a model."""

import importlib
import importlib.util
import sys
from importlib.metadata import version
from unittest.mock import MagicMock

from packaging.version import Version

from cachelaw.adapters.devices import hide_gpus

if importlib.util.find_spec("sglang") is None:
    raise ModuleNotFoundError("No module named 'sglang'", name="sglang")

VERSION = version("sglang")
IS_LEGACY = Version(VERSION).release[:2] == (0, 5)


def stand_in(package: str, *modules: str) -> None:
    """For a package that SGLang imports, that has no part in the cache, and that is missing."""
    if importlib.util.find_spec(package) is None:
        for name in (package, *(f"{package}.{module}" for module in modules)):
            sys.modules[name] = MagicMock(__spec__=MagicMock())


hide_gpus()
# transformers goes first, so that it does not take the stand-in for the real torchvision.
importlib.import_module("transformers.image_processing_utils")
stand_in("torchvision", "io", "transforms", "transforms.functional", "transforms.v2")
if IS_LEGACY:
    stand_in("IPython", "display")
    stand_in("sgl_kernel", "kvcacheio")
