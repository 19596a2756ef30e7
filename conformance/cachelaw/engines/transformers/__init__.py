"""The continuous batching of transformers 5.25.1 to 5.27.1, on a CPU and without a model."""

from cachelaw.adapters.devices import hide_gpus

hide_gpus()  # Whatever its own device, the cache asks the GPU how much memory there is.
