"""The index of a paged KV prefix cache: which request holds which blocks, and what they contain."""

from cachelaw_impl.prefix.cache import Allocation, PrefixCache, UnknownRequestError
from cachelaw_impl.prefix.text import MediaItem

__all__ = ["Allocation", "MediaItem", "PrefixCache", "UnknownRequestError"]
