"""The cache of an engine core whose workers read the items."""

from typing import Any

from vllm.multimodal.cache import MultiModalCacheMissError

from cachelaw_impl.media.vllm.items import decode_item, reference_in
from cachelaw_impl.media.vllm.leases import Lease, hand_over
from cachelaw_impl.media.vllm.receiver import SharedReceiverCache
from cachelaw_impl.shared import Inline, MissingError


class RelayCache(SharedReceiverCache):
    """Passes references on, and leases them for as long as the core has them.

    That covers a preempted request, which is sent to the workers again, and a plan that is still
    on its way when the front end has aborted the request or died.
    """

    def get_and_update_item(self, mm_item: Any, mm_hash: str) -> Any:
        if (reference := reference_in(mm_item, mm_hash)) is None:
            return super().get_and_update_item(mm_item, mm_hash)
        lease = Lease(self._cache)
        try:
            answer = hand_over(self._cache, reference, lease.name)
        except MissingError:
            raise MultiModalCacheMissError([mm_hash]) from None
        if isinstance(answer, Inline):
            return decode_item(answer.payload)
        lease.attach(mm_item)
        return mm_item
