"""The cache's figures on the server's /metrics page."""

import threading
from contextlib import suppress

from prometheus_client import Counter, Gauge

from cachelaw_impl.shared import SharedCache, SharedCacheError

_REFRESH_SECONDS = 1.0
_HITS = Counter("cachelaw_media_hits", "Items that were found, and so not processed.")
_MISSES = Counter("cachelaw_media_misses", "Items that were processed.")
_INLINE = Counter("cachelaw_media_inline", "Items that were sent whole, and not as a reference.")

# These are of the whole cache, so every API server reports the same, and they must not be summed.
_GAUGES = {
    name: Gauge(f"cachelaw_media_{name}", meaning, multiprocess_mode="mostrecent")
    for name, meaning in {
        "items": "Items in the cache.",
        "bytes": "What they count against the capacity.",
        "capacity_bytes": "The capacity.",
        "leased_bytes": "What unfinished requests hold.",
        "evictions": "Items evicted since the cache was created.",
        "resets": "Resets since the cache was created.",
    }.items()
}


class Metrics:
    def __init__(self, cache: SharedCache) -> None:
        self._cache, self._closed = cache, threading.Event()
        self._refresh()
        threading.Thread(target=self._keep_fresh, name="cachelaw-metrics", daemon=True).start()

    def count(self, *, hit: bool, inline: bool) -> None:
        (_HITS if hit else _MISSES).inc()
        if inline:
            _INLINE.inc()

    def close(self) -> None:
        self._closed.set()

    def _keep_fresh(self) -> None:
        """Other processes change the cache, and a scrape may be answered by any API server."""
        while not self._closed.wait(_REFRESH_SECONDS):
            with suppress(SharedCacheError):
                self._refresh()

    def _refresh(self) -> None:
        now = self._cache.statistics()
        values = {
            "items": now.items,
            "bytes": now.live_bytes,
            "capacity_bytes": now.capacity_bytes,
            "leased_bytes": now.leased_bytes,
            "evictions": now.evicted_by_commits + now.evicted_by_evictor,
            "resets": now.generation,
        }
        for name, value in values.items():
            _GAUGES[name].set(value)
