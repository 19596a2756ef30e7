"""vLLM, releases 0.11.0 to 0.35.0, on a CPU and without a model."""

import importlib.util
import os

# Before vLLM is imported: a test run must not report usage.
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("DO_NOT_TRACK", "1")

# Looked for and not imported: of a release before 0.11, only the block evictor loads on a CPU.
if importlib.util.find_spec("vllm") is None:
    raise ModuleNotFoundError("No module named 'vllm'", name="vllm")
