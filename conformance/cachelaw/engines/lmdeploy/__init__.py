"""lmdeploy 0.18.0, its PyTorch engine, on a CPU and without a model."""

from cachelaw.adapters.devices import hide_gpus

hide_gpus()
