"""A transactional cache of tensors that the processes of one host share, on LMDB.

Read `cache` and `transaction` for the interface, `layout` for what is stored, `writer` for the
decisions, `arena` and `space` for large payloads, and `store` and `membership` for how processes
get along.
"""

from cachelaw_impl.shared.cache import SharedCache
from cachelaw_impl.shared.errors import (
    BusyError,
    ClosedError,
    DamagedError,
    MismatchError,
    MissingError,
    OpenError,
    SharedCacheError,
)
from cachelaw_impl.shared.inspection import Statistics
from cachelaw_impl.shared.processes import stopped_users
from cachelaw_impl.shared.settings import Settings
from cachelaw_impl.shared.transaction import Inline, Reference, Transaction

__all__ = [
    "BusyError",
    "ClosedError",
    "DamagedError",
    "Inline",
    "MismatchError",
    "MissingError",
    "OpenError",
    "Reference",
    "Settings",
    "SharedCache",
    "SharedCacheError",
    "Statistics",
    "Transaction",
    "stopped_users",
]
