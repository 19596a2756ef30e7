"""The tensors of a paged KV cache, on the CPU or CUDA. Importing this needs `cachelaw[torch]`."""

from cachelaw_impl.kv.pool import KVPool
from cachelaw_impl.kv.tables import Batch, BatchTables

__all__ = ["Batch", "BatchTables", "KVPool"]
