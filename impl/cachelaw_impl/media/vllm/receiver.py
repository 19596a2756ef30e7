"""The cache of an engine core, or of a worker."""

from typing import Any

from vllm.multimodal.cache import BaseMultiModalReceiverCache, MultiModalCacheMissError

from cachelaw_impl.media.vllm.items import decode_item, reference_in
from cachelaw_impl.shared import MissingError, SharedCache


class SharedReceiverCache(BaseMultiModalReceiverCache):  # type: ignore[misc]
    """Replaces references by items. It only reads, so any number may read a request, and again.
    A large item's tensors look into the cache, and keep its bytes from reuse while they live.

    In a worker, a feature without data is one that the scheduler has stripped, and is left so.
    """

    def __init__(self, cache: SharedCache, *, in_worker: bool = False) -> None:
        super().__init__()
        self._cache, self._in_worker = cache, in_worker

    def get_and_update_features(self, mm_features: list[Any]) -> list[Any]:
        wanted = [each for each in mm_features if each.data is not None or not self._in_worker]
        super().get_and_update_features(wanted)
        return mm_features

    def get_and_update_item(self, mm_item: Any, mm_hash: str) -> Any:
        """Raises vLLM's retryable error for what is neither carried nor stored."""
        if mm_item is None:
            raise MultiModalCacheMissError([mm_hash])
        if (reference := reference_in(mm_item, mm_hash)) is None:
            return mm_item
        try:
            with self._cache.begin() as transaction:
                return decode_item(transaction.view(reference))
        except MissingError:
            raise MultiModalCacheMissError([mm_hash]) from None

    def touch_receiver_cache_item(self, mm_hash: str, mm_item: Any = None) -> None:
        """Senders keep the order."""

    def clear_cache(self) -> None:
        """The sender's `clear_cache` has reset the cache for all."""

    def close(self) -> None:
        self._cache.close()
