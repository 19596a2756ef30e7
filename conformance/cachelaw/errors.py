"""The ways in which a command cannot do its job. Each message is meant for the user."""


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
