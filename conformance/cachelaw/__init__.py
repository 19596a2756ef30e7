"""The conformance suite. Describe a cache with an `Adapter`, and run `cachelaw check` on it."""

from cachelaw.adapter import Adapter

__all__ = ["Adapter"]
