"""The `policy` contract on vLLM. A subject is absent where the release lacks its class."""

from cachelaw.engines.vllm import evictors

if evictors.EXISTS:
    ADAPTERS = evictors.adapters()
else:
    from cachelaw.engines.vllm import lru_cache, offload

    ADAPTERS = [*lru_cache.ADAPTERS, *offload.ADAPTERS]
