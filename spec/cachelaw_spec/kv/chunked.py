"""Chunked-local attention, as in Llama 4: a position reads from the start of its own chunk."""

from dataclasses import dataclass
from typing import ClassVar

from cachelaw_spec.kv.groups import Group


@dataclass(frozen=True, kw_only=True)
class ChunkedLocal(Group):
    """The first position of a chunk reads no other, so a hit that ends there needs no block."""

    chunk: int
    """How many positions a chunk has. Chunks are counted from the start of the text."""

    reads_everything: ClassVar[bool] = False

    def first_read(self, position: int) -> int:
        return position - position % self.chunk
