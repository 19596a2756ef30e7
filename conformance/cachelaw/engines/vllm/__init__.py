"""vLLM, releases 0.11.0 to 0.35.0, on a CPU and without a model."""

import importlib
import os

# Before vLLM is imported: a test run must not report usage.
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("DO_NOT_TRACK", "1")

# Before torch is, so that a missing vLLM is reported as that.
importlib.import_module("vllm")
