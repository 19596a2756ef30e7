"""Making this process one in which a whole vLLM runs. Import it before anything else of vLLM's."""

import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from cachelaw.adapters.devices import asked_device
from cachelaw.engines.vllm import PACKAGE
from cachelaw.engines.vllm.whole import files, plugins
from cachelaw.errors import EngineError

_scratch = tempfile.TemporaryDirectory(prefix="cachelaw-vllm-")
SCRATCH = Path(_scratch.name)
MODEL = SCRATCH / "model"
ON_CPU = asked_device() == "cpu"


def _has_kernels() -> bool:
    return any(Path(PACKAGE.origin).parent.glob("_C*.so"))


def _load_plugins() -> None:
    if "vllm.config" in sys.modules:
        raise EngineError("vLLM's `engine` contract needs a process that has not yet used vLLM")
    os.environ.update(
        plugins.ENVIRONMENT,
        VLLM_PLUGINS=",".join(plugins.NAMES),
        VLLM_ENABLE_V1_MULTIPROCESSING="0",
    )
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")  # It remarks on every start.
    plugins.declare(SCRATCH)
    sys.path.append(str(SCRATCH))
    platforms: Any = importlib.import_module("vllm.platforms")
    platforms._current_platform = None  # The other contracts' choice. Now vLLM asks its plug-ins.
    if not (ON_CPU or (_has_kernels() and platforms.current_platform.is_cuda_alike())):
        raise EngineError("--device cuda needs a GPU, and a full install of vLLM")
    importlib.import_module("vllm.plugins").load_general_plugins()


_load_plugins()
files.write_model(MODEL)
