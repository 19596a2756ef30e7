"""LMCache 0.5.7, on a CPU."""

import os

from cachelaw.adapters.devices import hide_gpus

hide_gpus()

# Before LMCache is imported: a test run must not report usage, nor log each cache that it opens.
os.environ.setdefault("LMCACHE_TRACK_USAGE", "false")
os.environ.setdefault("LMCACHE_LOG_LEVEL", "ERROR")
