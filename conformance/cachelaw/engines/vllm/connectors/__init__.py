"""KV connectors behind vLLM's real scheduler, each with the worker half that it needs."""
