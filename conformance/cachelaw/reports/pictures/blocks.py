"""A pool of paged blocks, as far as it can be told from the tables that an engine reported."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachelaw.reports.pictures import Cell, Frame
from cachelaw_spec.kv import Group


class Holding(NamedTuple):
    request: str
    table: Sequence[int | None]
    tokens: Sequence[int]
    hit_tokens: int
    group: Group | None = None
    """Needed if it has another block size than the pool, or keeps a state."""


class Pool:
    def __init__(self, block_size: int) -> None:
        self._size = block_size
        self._contents: dict[int, Cell] = {}
        self._held: set[tuple[str, int]] = set()

    def forget(self) -> None:
        self._contents.clear()

    def frame(self, holdings: Iterable[Holding]) -> Frame:
        """A block shows the tokens of the request that it was given to fill, and who holds it."""
        holders: dict[int, list[str]] = {}
        for name, table, tokens, hit_tokens, group in holdings:
            size = group.block_size if group else self._size
            for index, block in enumerate(table):
                if block is None:
                    continue
                start, old = index * size, self._contents.get(block, Cell(""))
                fills = (name, block) not in self._held or old.origin == name
                if group and group.updates_in_place:
                    self._contents[block] = Cell("state", origin=old.origin or name)
                elif start + size > hit_tokens and fills:
                    own = tokens[start : start + size]
                    shown = [*own[:3], "…", own[-1]] if len(own) > 5 else own
                    self._contents[block] = Cell(f"[{' '.join(map(str, shown))}]", origin=name)
                holders.setdefault(block, []).append(name)
        self._held = {(name, block) for block, names in holders.items() for name in names}
        return {
            f"block {block}": self._contents.get(block, Cell("?"))._replace(
                note=" ".join(sorted(holders.get(block, ["free"]))), faded=block not in holders
            )
            for block in {*self._contents, *holders}
        }
