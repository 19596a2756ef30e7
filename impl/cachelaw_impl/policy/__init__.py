"""Eviction policies over keys."""

from cachelaw_impl.policy.lru import Lru

__all__ = ["Lru"]
