"""Letting one front end process a new item, while the others wait to find it stored."""

import time
from collections.abc import Iterable
from pathlib import Path

from blake3 import blake3

from cachelaw_impl.shared.directory import CLAIMS_FILE
from cachelaw_impl.shared.locks import Locks

_POLL_SECONDS = 0.002


class Claims:
    """A claim is a lock on one byte of an empty file, so it ends with its process."""

    def __init__(self, directory: Path) -> None:
        self._locks = Locks(directory / CLAIMS_FILE)
        self._held: set[int] = set()

    def take(self, keys: Iterable[str], deadline: float) -> None:
        """Claim each key. What another still has at `deadline`, of `time.monotonic`, is left.

        All take them in one order, so that two do not wait for each other.
        """
        for byte in sorted(set(map(_byte, keys))):
            while not (taken := self._locks.take(byte)) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if taken:
                self._held.add(byte)

    def drop(self, key: str) -> None:
        if (byte := _byte(key)) in self._held:
            self._held.remove(byte)
            self._locks.drop(byte)

    def drop_all(self) -> None:
        while self._held:
            self._locks.drop(self._held.pop())

    def close(self) -> None:
        self._held.clear()
        self._locks.close()


def _byte(key: str) -> int:
    return int.from_bytes(blake3(key.encode(errors="surrogatepass")).digest(7))
