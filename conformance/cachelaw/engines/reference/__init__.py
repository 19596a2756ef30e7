"""The caches of `cachelaw_impl`, reached through adapters like any other engine."""
