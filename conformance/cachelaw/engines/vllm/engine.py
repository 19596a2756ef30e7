"""`engine`: all of vLLM around the exact model, from 0.35.0 on."""

import importlib
from pathlib import Path

from cachelaw.adapters.adapter import Adapter
from cachelaw.engines.vllm import PACKAGE

ADAPTERS: list[Adapter] = []
if Path(PACKAGE.origin).with_name("v1").joinpath("worker/cpu/standalone_model_runner.py").exists():
    importlib.import_module("cachelaw.engines.vllm.whole.start")
    ADAPTERS = importlib.import_module("cachelaw.engines.vllm.whole.subjects").ADAPTERS
