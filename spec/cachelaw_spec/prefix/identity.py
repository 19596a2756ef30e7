"""The identity of a prefix is in `cachelaw_spec.kv`."""

from cachelaw_spec.kv import (
    PLACEHOLDER,
    Media,
    Prompt,
    describe,
    differences,
    followed_by,
    prefix_of,
)

__all__ = ["PLACEHOLDER", "Media", "Prompt", "describe", "differences", "followed_by", "prefix_of"]
