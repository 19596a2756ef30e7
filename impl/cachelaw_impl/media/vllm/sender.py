"""The cache of a front end."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from vllm.multimodal.cache import BaseMultiModalProcessorCache
from vllm.utils.cache import CacheInfo

from cachelaw_impl.media.vllm.items import (
    decode_item,
    encode_item,
    is_reference,
    reference_item,
    scoped_key,
)
from cachelaw_impl.media.vllm.leases import hand_over
from cachelaw_impl.media.vllm.updates import decode_updates, encode_updates
from cachelaw_impl.shared import Inline, Reference, SharedCache

_log = logging.getLogger("cachelaw.media")


class SharedSenderCache(BaseMultiModalProcessorCache):  # type: ignore[misc]
    """Stores each item in `cache` before it returns, and sends a reference in its place.

    It takes over the handle, which `close` closes. As vLLM's own caches do, it prepares one request
    at a time. `is_cached_item` and `release` may be called from any thread. Senders share
    items only if they have the same `scope`, a number that stands for how they process media.
    """

    def __init__(self, cache: SharedCache, *, scope: int = 0) -> None:
        super().__init__()
        self._cache, self._scope = cache, scope
        self._request: ContextVar[str | None] = ContextVar("lease", default=None)
        self._preparing = f"preparing-{secrets.token_hex(8)}"
        self._is_preparing = False
        self._found: dict[str, tuple[Reference | Inline, Any]] = {}
        self._stats = self._reported = CacheInfo(hits=0, total=0)

    @contextmanager
    def leasing(self, lease: str) -> Iterator[None]:
        """The references made in this block resolve until `release(lease)`, or until it raises."""
        token = self._request.set(lease)
        try:
            yield
        except BaseException:
            self.release(lease)
            raise
        finally:
            self._request.reset(token)
            self.release_sender_touches()

    def release(self, lease: str) -> None:
        """Call it when the request has finished, or was aborted or rejected."""
        self._cache.release(lease)

    def is_cached_item(self, mm_hash: str) -> bool:
        """Whether the item is there now. Another process may evict it at any time."""
        with self._cache.begin() as transaction:
            return scoped_key(self._scope, mm_hash) in transaction

    def is_cached(self, mm_hashes: list[str]) -> list[bool]:
        """The processor skips what this finds, so that is held until `release_sender_touches`."""
        return self._hold([scoped_key(self._scope, each) for each in mm_hashes])

    def touch_sender_cache_item(self, mm_hash: str) -> None:
        """`is_cached` has done it."""

    def get_and_update_item(self, mm_item: Any, mm_hash: str) -> tuple[Any, Any]:
        key, hit = scoped_key(self._scope, mm_hash), mm_item is None
        self._stats = CacheInfo(hits=self._stats.hits + hit, total=self._stats.total + 1)
        return self._reuse(key) if hit else self._store(key, *mm_item)

    def release_sender_touches(self) -> None:
        self._is_preparing = False
        self._found.clear()
        self._cache.release(self._preparing)

    def validate_input_item(self, mm_item: Any, mm_hash: str) -> None:
        if is_reference(mm_item):
            raise ValueError("a reference into the shared cache cannot come from a client")

    def clear_cache(self) -> None:
        """Reset the cache for all its users. Leased references still resolve."""
        self.release_sender_touches()
        self._cache.reset()
        self._stats = self._reported = CacheInfo(hits=0, total=0)

    def make_stats(self, *, delta: bool = False) -> Any:
        if not delta:
            return self._stats
        change, self._reported = self._stats - self._reported, self._stats
        return change

    def close(self) -> None:
        self._cache.close()

    def _lease(self) -> str:
        """With no lease of the caller's, a request's items at least do not evict each other."""
        lease = self._request.get()
        return self._preparing if lease is None else lease

    def _hold(self, keys: list[str]) -> list[bool]:
        self._is_preparing = True
        with self._cache.begin() as transaction:
            notes = {key: transaction.metadata(key) for key in keys if key in transaction}
            for key in notes:
                transaction.touch(key)
            for answer in transaction.commit(self._preparing):
                self._found[answer.key] = answer, notes[answer.key]
        return [key in notes for key in keys]

    def _store(self, key: str, item: Any, updates: Any) -> tuple[Any, Any]:
        # `inject_into_mm_cache` neither asks `is_cached` first, nor releases afterwards.
        lease = self._lease() if self._is_preparing else self._request.get()
        with self._cache.begin() as transaction:
            try:
                transaction.offer(key, encode_item(item), encode_updates(updates))
            except (TypeError, ValueError) as error:
                _log.debug("item %s travels inline: %s", key, error)
                return item, updates
            [answer] = transaction.commit(lease)
        with self._cache.begin() as transaction:
            if isinstance(answer, Inline) or key not in transaction:
                return item, updates
            # Another sender may have come first, and the updates must be those of its item.
            return reference_item(answer, self._scope), decode_updates(transaction.metadata(key))

    def _reuse(self, key: str) -> tuple[Any, Any]:
        if key not in self._found and not self._hold([key])[0]:
            raise KeyError(f"{key!r:.80} is not cached, and no item was given")
        answer, notes = self._found[key]
        if isinstance(answer, Reference) and self._lease() != self._preparing:
            answer = hand_over(self._cache, answer, self._lease())
        if isinstance(answer, Inline):
            return decode_item(answer.payload), decode_updates(notes)
        return reference_item(answer, self._scope), decode_updates(notes)
