"""What the shared cache raises. A wrong argument is a plain TypeError or ValueError."""


class SharedCacheError(Exception):
    """The base of the others."""


class MissingError(SharedCacheError, LookupError):
    """A key is not in the snapshot, or a reference no longer resolves."""


class OpenError(SharedCacheError):
    """The directory cannot be used as a cache."""


class MismatchError(OpenError):
    """The directory holds a cache of another format, layout or settings."""


class DamagedError(SharedCacheError):
    """The cache's files are not as the cache left them."""


class ClosedError(SharedCacheError):
    """The cache or the transaction has ended."""


class BusyError(SharedCacheError):
    """No further snapshot can be taken now."""
