"""SGLang 1.0.1's whole scheduler process on a CPU: its loop, caches, worker and model runner."""
