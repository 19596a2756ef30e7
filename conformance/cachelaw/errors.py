"""The ways in which a command cannot do its job. Each message is meant for the user."""

import traceback
from pathlib import Path


class CachelawError(Exception):
    exit_status: int


class InputError(CachelawError):
    """Wrong usage, or a file that cannot be read or written."""

    exit_status = 2


class EngineError(CachelawError):
    """An engine could not be loaded or driven. This says nothing about the laws."""

    exit_status = 3


class ThreadsLostError(EngineError):
    """A call hung in a fork, which lacks the engine's threads. From now on it is not forked."""


def unforeseen(error: Exception) -> str:
    """One line about an exception that is neither the user's nor the engine's."""
    if isinstance(error, MemoryError):
        return "out of memory"
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return f"cachelaw failed with {type(error).__name__}: {error} ({where})"
