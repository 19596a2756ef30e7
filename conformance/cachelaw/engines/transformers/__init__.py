"""The continuous batching of transformers 5.25.1, on a CPU and without a model."""
