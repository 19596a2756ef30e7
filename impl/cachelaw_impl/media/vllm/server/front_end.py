"""The sender as an API server uses it: always leasing, and sharing the work on new items."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from cachelaw_impl.media.vllm.items import is_reference, scoped_key
from cachelaw_impl.media.vllm.leases import Lease
from cachelaw_impl.media.vllm.sender import SharedSenderCache
from cachelaw_impl.media.vllm.server.claims import Claims
from cachelaw_impl.media.vllm.server.metrics import Metrics
from cachelaw_impl.shared import SharedCache

MAX_WAIT_SECONDS = 5.0
"""For how long a request waits, in all, for other front ends to process its items."""


class FrontEndCache(SharedSenderCache):
    def __init__(self, cache: SharedCache, *, scope: int) -> None:
        super().__init__(cache, scope=scope)
        self._claims, self._metrics = Claims(cache.directory), Metrics(cache)
        self._carried: ContextVar[Lease | None] = ContextVar("carried", default=None)
        self._deadline = 0.0
        self._is_starting = True

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Around one request's processing. Each reference made in here carries its lease."""
        lease, self._is_starting = Lease(self._cache), False
        self._deadline = time.monotonic() + MAX_WAIT_SECONDS
        token = self._carried.set(lease)
        try:
            with self.leasing(lease.name):
                yield
        finally:
            self._carried.reset(token)

    def is_cached(self, mm_hashes: list[str]) -> list[bool]:
        """What this does not find is ours to process, unless the wait for another ran out."""
        keys = [scoped_key(self._scope, each) for each in mm_hashes]
        found = dict(zip(keys, self._hold(keys), strict=True))
        if missing := [key for key in found if not found[key]]:
            self._claims.take(missing, self._deadline)
            found.update(zip(missing, self._hold(missing), strict=True))
            for key in filter(found.get, missing):
                self._claims.drop(key)
        return [found[key] for key in keys]

    def get_and_update_item(self, mm_item: Any, mm_hash: str) -> tuple[Any, Any]:
        if (lease := self._carried.get()) is None:
            # From `inject_into_mm_cache`, whose items are not stored: they come without prompt
            # updates, so a processor that hit on one could not expand its prompt.
            item, updates = mm_item
        else:
            item, updates = super().get_and_update_item(mm_item, mm_hash)
            self._claims.drop(scoped_key(self._scope, mm_hash))
            if is_reference(item):
                lease.attach(item)
        self._metrics.count(hit=mm_item is None, inline=not is_reference(item))
        return item, updates

    def release_sender_touches(self) -> None:
        self._claims.drop_all()
        super().release_sender_touches()

    def clear_cache(self) -> None:
        """Each front end clears its cache as it starts, which must not empty it for the others."""
        if self._is_starting:
            self._is_starting = False
        else:
            super().clear_cache()

    def close(self) -> None:
        self._metrics.close()
        self._claims.close()
        super().close()
