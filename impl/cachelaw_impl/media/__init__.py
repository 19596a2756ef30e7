"""A sender that omits the payloads which its receiver has, and that cannot be wrong about that.

`cachelaw_impl.media.vllm` presents the shared cache as vLLM's sender and receiver.
"""

from cachelaw_impl.media.parcel import Parcel, Processed
from cachelaw_impl.media.receiver import MissingPayloadError, Receiver
from cachelaw_impl.media.sender import Sender, Shipment

__all__ = ["MissingPayloadError", "Parcel", "Processed", "Receiver", "Sender", "Shipment"]
