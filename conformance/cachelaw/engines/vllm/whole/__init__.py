"""A whole vLLM around the exact model. `plugins` says how it gets in, and `client` drives it."""
