"""Payloads that verify themselves, so that any process can judge any read."""

import hashlib
from random import Random

_VERSION_BYTES = 8
_SHORTEST_BODY_BYTES = 32


class Payloads:
    """A payload is a version, and then a stretch of seeded noise that follows from key and version.

    So another key's payload, a mixture of two versions, and pieces that are missing or out of
    order all show. Lengths are log-uniform up to about `longest_bytes`. Making or checking one
    costs a copy, so that a test spends its time in the cache.
    """

    def __init__(self, longest_bytes: int) -> None:
        self._longest_bytes = max(longest_bytes, _SHORTEST_BODY_BYTES)
        self._noise = Random(0).randbytes(self._longest_bytes + 2**20)

    def make(self, key: str, version: int = 0) -> bytes:
        head = version.to_bytes(_VERSION_BYTES)
        digest = hashlib.blake2b(head + key.encode("utf-8", "surrogatepass")).digest()
        start, share = int.from_bytes(digest[:4]) % 2**20, int.from_bytes(digest[4:6]) / 2**16
        length = round(_SHORTEST_BODY_BYTES ** (1 - share) * self._longest_bytes**share)
        return head + digest[8:16] + self._noise[start : start + length]

    def require_whole(self, key: str, payload: object) -> None:
        """Raise AssertionError unless this is, to the last byte, a payload of that key."""
        head = payload[:_VERSION_BYTES] if isinstance(payload, bytes) else b""
        if payload != self.make(key, int.from_bytes(head)):
            raise AssertionError(f"wrong read: {payload!r:.60} is not a payload of {key!r:.60}")
