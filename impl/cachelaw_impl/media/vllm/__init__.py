"""The shared cache as vLLM 0.35.0's multimodal sender and receiver caches. It imports vLLM."""

from cachelaw_impl.media.vllm.receiver import SharedReceiverCache
from cachelaw_impl.media.vllm.sender import SharedSenderCache

__all__ = ["SharedReceiverCache", "SharedSenderCache"]
