"""What a granted call returns."""

from typing import NamedTuple


class Allocation(NamedTuple):
    """Immutable, so that every call that adds no block can return the same one."""

    hit_tokens: int
    """How many leading tokens are already computed. Only an admission or a resumption hits."""
    blocks: tuple[tuple[int, ...], ...]
    """The newly taken blocks of each KV group. They end the request's table, except for those that
    the host tier fills in the middle of a window. A state has 0 for each entry that it skips."""

    def __add__(self, later: "Allocation") -> "Allocation":  # type: ignore[override]
        """Two allocations of one request, as one."""
        if not isinstance(later, Allocation):
            return NotImplemented
        if later is NO_BLOCKS:
            return self
        groups = zip(self.blocks, later.blocks, strict=True)
        return Allocation(self.hit_tokens + later.hit_tokens, tuple(a + b for a, b in groups))


NO_BLOCKS = Allocation(0, ((),))

new = tuple.__new__
"""`new(Allocation, fields)` costs a third of calling the class."""
