"""Stopping an adapter's call partway, so that other processes can run at that moment."""

import sys
from collections.abc import Callable, Hashable
from typing import Any


class Pauser:
    """Progress is counted in calls and returns of functions, built-in ones included.

    So it can stop any Python code, but compiled code only between two calls into it.
    """

    def __init__(self) -> None:
        self._lengths: dict[Hashable, int] = {}

    def run(
        self, call: Callable[[], Any], kind: Hashable, at: float, wait: Callable[[], object]
    ) -> Any:
        """Make the call, and `wait` once it is this far through the length of those of its kind.

        The first of a kind has no length to go by, and takes a guess.
        """
        length, count = self._lengths.get(kind, 200), 0
        stop = 2 + int(at * length)

        def count_event(*_event: object) -> None:
            nonlocal count
            if (count := count + 1) == stop:
                wait()

        previous = sys.getprofile()
        sys.setprofile(count_event)
        try:
            return call()
        finally:
            sys.setprofile(previous)
            self._lengths[kind] = (length + count) // 2 if kind in self._lengths else count
