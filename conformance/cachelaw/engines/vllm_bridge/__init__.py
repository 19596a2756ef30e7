"""Our shared cache behind vLLM's sender and receiver interfaces. It needs vLLM 0.35.0 or later."""
