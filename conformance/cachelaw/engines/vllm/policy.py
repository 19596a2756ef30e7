"""The `policy` contract on vLLM. A subject is absent where the release lacks its class."""

from cachelaw.engines.vllm import IS_FIRST_ENGINE, evictors

if IS_FIRST_ENGINE:
    ADAPTERS = evictors.adapters()
else:
    from cachelaw.engines.vllm import lru_cache, offload

    ADAPTERS = [*lru_cache.ADAPTERS, *offload.ADAPTERS]
