"""Recurrent state, as in Mamba and linear attention: a block is the state after so many tokens.

Such a layer keeps nothing for each position. It reads the state after the previous position, and
replaces it. A forward pass over a chunk therefore reads one state and leaves one, and the states in
between never exist. A table still has an entry for each `block_size` positions, most of them empty:
the state after a position lives in that position's entry.

So a hit needs one block, a *checkpoint*, which must have consumed exactly the hit. A state cannot
be cut back as KV can, and one that has consumed a token too many is as wrong as a stranger's.
"""

from dataclasses import dataclass
from typing import ClassVar

from cachelaw_spec.kv.groups import Group, Table
from cachelaw_spec.kv.identity import Prompt, differences, prefix_of
from cachelaw_spec.kv.memory import Address, Slot


@dataclass(frozen=True, kw_only=True)
class Recurrent(Group):
    """A block has one slot, which all the positions of its entry use in turn."""

    reads_everything: ClassVar[bool] = False
    updates_in_place: ClassVar[bool] = True

    @property
    def slots_per_block(self) -> int:
        return 1

    def first_read(self, position: int) -> int:
        return max(0, position - 1)

    def first_written(self, start: int, end: int) -> int:
        return max(start, end - 1)

    def addresses(self, table: Table, start: int, end: int) -> dict[int, Address]:
        """Only the last of these positions is kept."""
        kept = super().addresses(table, self.first_written(start, end), end)
        return {position: (block, 0) for position, (block, _) in kept.items()}

    def slot(self, text: Prompt, position: int, writer: str = "") -> Slot:
        """A draft model has no state here, even where the keys cover what it looks ahead to."""
        return Slot(prefix_of(text, position + 1), self.number, writer)


def tokens_ahead(found: Slot, wanted: Slot) -> int:
    """By how many tokens a state of the right text has gone too far, or if negative, not far
    enough. It is 0 for the right state, and for one of another text or group."""
    lengths = len(found.prefix.tokens), len(wanted.prefix.tokens)
    shared = prefix_of(found.prefix, min(lengths)), prefix_of(wanted.prefix, min(lengths))
    same_text = found.group == wanted.group and not differences(*shared)
    return lengths[0] - lengths[1] if same_text else 0
