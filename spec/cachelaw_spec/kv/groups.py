"""KV groups. Layers of one kind form a group, and a request has a block table in each.

A kind answers two questions, and laws ask the kind instead of knowing it:

1. Which slots does a position read? `first_read` and `addresses`.
2. Which prefix is a slot's content a function of? `depends_on` and `slot`.

`Group` gives the answers of full attention. Another kind is a subclass, in a file of its own.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from cachelaw_spec.kv.identity import Prompt, prefix_of
from cachelaw_spec.kv.memory import Address, Slot

Table = tuple[int | None, ...]
"""A block for each `block_size` positions. None stands for one that will not be read again."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """Full attention: a position reads all before it, and has one slot to itself."""

    number: int
    block_size: int
    """How many positions one entry of a table covers."""
    lookahead: int = 0
    """An EAGLE draft model keeps its KV in the same slots, and computes that of a position from
    the tokens after it too: from this many."""

    reads_everything: ClassVar[bool] = True
    """Whether every block stays in use for as long as its request runs."""
    updates_in_place: ClassVar[bool] = False
    """Attention reads once the whole batch has written, so it may read what another request writes
    in the same pass. A layer that updates in place reads first, and its write destroys that."""

    @property
    def slots_per_block(self) -> int:
        return self.block_size

    # Which slots does a position read?

    def first_read(self, position: int) -> int:
        """The earliest position that is read in order to compute this one, or any later one."""
        return 0

    def first_written(self, start: int, end: int) -> int:
        """The earliest position whose slot a pass from `start` to `end` writes."""
        return start

    def blocks_behind(self, position: int) -> int:
        """How many leading blocks are never read again from this position on."""
        return self.first_read(position) // self.block_size

    def blocks_for(self, positions: int) -> int:
        """How long a table must be to cover this many positions."""
        return -(-positions // self.block_size)

    def addresses(self, table: Table, start: int, end: int) -> dict[int, Address]:
        """Where a table keeps the positions from `start` to `end`, as far as it has blocks."""
        size = self.block_size
        return {
            position: (block, position % size)
            for position in range(start, min(end, len(table) * size))
            if (block := table[position // size]) is not None
        }

    # Which prefix is a slot's content a function of?

    def depends_on(self, positions: int) -> int:
        """How many leading tokens decide the contents of this many leading positions."""
        return positions + self.lookahead

    def decided_by(self, tokens: int) -> int:
        """The inverse: how many leading positions this many tokens decide."""
        return max(0, tokens - self.lookahead)

    def without_draft_model(self) -> "Group":
        return replace(self, lookahead=0)

    def slot(self, text: Prompt, position: int, writer: str = "") -> Slot:
        """What a forward pass over a text leaves at a position."""
        prefix = prefix_of(text, position + 1)
        if not self.lookahead:
            return Slot(prefix, self.number, writer)
        draft_prefix = prefix_of(text, self.depends_on(position + 1))
        return Slot(prefix, self.number, writer, draft_prefix=draft_prefix)

    def block_prefixes(self, text: Prompt, tokens: int) -> list[Prompt]:
        """What each full block is a function of, for those that the first `tokens` decide."""
        first = self.depends_on(self.block_size)
        return [prefix_of(text, length) for length in range(first, tokens + 1, self.block_size)]
