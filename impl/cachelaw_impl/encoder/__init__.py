"""A cache of encoder outputs: the scheduler's bookkeeping, and the worker's tensors.

Only making an `EncoderOutputs` needs `cachelaw[torch]`.
"""

from cachelaw_impl.encoder.cache import EncoderCache, EncoderDecoderCache, SizeConflictError
from cachelaw_impl.encoder.outputs import EncoderOutputs

__all__ = ["EncoderCache", "EncoderDecoderCache", "EncoderOutputs", "SizeConflictError"]
