"""Sliding-window attention: a position reads only the last few, so older blocks can be given up."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from cachelaw_spec.kv.groups import Group


@dataclass(frozen=True, kw_only=True)
class Sliding(Group):
    """A slot still depends on its whole prefix, since each layer reads the output of the last."""

    window: int
    """How many positions attention spans, the query's own included."""

    reads_everything: ClassVar[bool] = False

    def first_read(self, position: int) -> int:
        return max(0, position - self.window + 1)


def attention_groups(windows: Iterable[int | None], **common: int) -> tuple[Group, ...]:
    """A group for each window, where None is full attention. `common` has their other fields."""
    return tuple(
        Sliding(number=number, window=window, **common)
        if window
        else Group(number=number, **common)
        for number, window in enumerate(windows)
    )
