"""Keeping an item readable for as long as a request may still name it."""

import secrets
import weakref
from contextlib import suppress
from typing import Any

from cachelaw_impl.shared import ClosedError, Inline, Reference, SharedCache


class Lease:
    """A lease that ends when the last item that carries it is dropped.

    vLLM has many ways to end a request, and all of them drop its items.
    """

    def __init__(self, cache: SharedCache) -> None:
        self.name = secrets.token_hex(8)
        weakref.finalize(self, _release, cache, self.name).atexit = False

    def attach(self, item: Any) -> None:
        """The attribute is not one of the item's fields, so it is not sent along."""
        item.cachelaw_lease = self


def _release(cache: SharedCache, name: str) -> None:
    with suppress(ClosedError):
        cache.release(name)


def hand_over(cache: SharedCache, held: Reference, lease: str) -> Reference | Inline:
    """Put an item that someone holds under another lease. After a reset, only its payload can be
    had. Raises MissingError if nobody held it after all, and it is gone."""
    with cache.begin() as transaction:
        if held.key in transaction:
            transaction.touch(held.key)
            if transaction.commit(lease) == [held]:
                return held
    with cache.begin() as transaction:
        return Inline(held.key, transaction.get(held))
