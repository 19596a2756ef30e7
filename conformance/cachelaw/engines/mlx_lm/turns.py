"""Running a loop that never returns one turn at a time."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from threading import Semaphore


class _EndedError(BaseException):
    pass


@cache
def _thread() -> ThreadPoolExecutor:
    """One for all loops, since MLX keeps a stream for each thread that has ever used it."""
    return ThreadPoolExecutor(1)


class Turns:
    """The loop and its caller never run at the same time, so a history repeats."""

    def __init__(self, loop: Callable[[], None]) -> None:
        self._loop, self._may_run, self._has_paused = loop, Semaphore(0), Semaphore(0)
        self._running: Future[None] | None = None
        self._ending = False

    def take(self) -> None:
        """Let the loop run until it pauses. Raises what it raises."""
        if self._running is None:
            self._running = _thread().submit(self._loop)
            self._running.add_done_callback(lambda _: self._has_paused.release())
        else:
            self._may_run.release()
        self._has_paused.acquire()
        if self._running.done():
            self._running.result()

    def pause(self) -> None:
        """For the loop to call."""
        self._has_paused.release()
        self._may_run.acquire()
        if self._ending:
            raise _EndedError

    def end(self) -> None:
        self._ending = True
        self._may_run.release()
        if self._running:
            self._running.exception()
