"""A Hypothesis backend whose choices are uniform, independent and fixed by a seed.

The default backend spends about four histories in five on mutations of the one before, which keep
its plan and so its features. It also mixes in constants from whatever modules are loaded, and
rejects an engine that answers one history in two ways, as one with random eviction rightly does.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from random import Random
from typing import Any

from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

_NAME = "cachelaw-uniform"
_random: ContextVar[Random] = ContextVar("random")


@contextmanager
def seeded_backend(seed: int) -> Iterator[str]:
    """Yield the name to give to Hypothesis as its `backend` setting."""
    AVAILABLE_PROVIDERS[_NAME] = f"{__name__}.{UniformProvider.__name__}"
    token = _random.set(Random(str(seed)))  # As a number, -1 would be the same seed as 1.
    try:
        yield _NAME
    finally:
        _random.reset(token)


class UniformProvider(PrimitiveProvider):
    """An open end is cut off near the other, since generators here want small values."""

    def draw_boolean(self, p: float = 0.5) -> bool:
        return _random.get().random() < p

    def draw_integer(
        self, min_value: int | None = None, max_value: int | None = None, **_hints: Any
    ) -> int:
        if min_value is None:
            min_value = -256 if max_value is None else max_value - 512
        return _random.get().randint(min_value, min_value + 512 if max_value is None else max_value)

    def draw_float(
        self, *, min_value: float = -math.inf, max_value: float = math.inf, **_hints: Any
    ) -> float:
        low = max(min_value, min(max_value, 0) - 256)
        return _random.get().uniform(low, min(max_value, low + 512))

    def draw_string(self, intervals: Any, *, min_size: int = 0, max_size: int = 10**10) -> str:
        count = self.draw_integer(min_size, min(max_size, min_size + 16))
        return "".join(chr(_random.get().choice(intervals)) for _ in range(count))

    def draw_bytes(self, min_size: int = 0, max_size: int = 10**10) -> bytes:
        return _random.get().randbytes(self.draw_integer(min_size, min(max_size, min_size + 16)))
