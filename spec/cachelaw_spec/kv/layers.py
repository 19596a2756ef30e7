"""How a configuration names a model's KV groups, and what they have in common."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, assert_never

from cachelaw_spec.kv.chunked import ChunkedLocal
from cachelaw_spec.kv.groups import Group
from cachelaw_spec.kv.sliding import Sliding
from cachelaw_spec.kv.state import Recurrent

Kind = Literal["full", "sliding", "chunked-local", "state"]


@dataclass(frozen=True)
class Layers:
    """The layers of one KV group."""

    kind: Kind = "full"
    span: int = 0
    """The positions in a window, the query's own included, or in a chunk. Others have none."""
    scale: int = 1
    """A block covers this many times the configured `block_size` positions, in the same bytes."""

    def __post_init__(self) -> None:
        least = {"sliding": 2, "chunked-local": 1}.get(self.kind)
        if least is None and self.span:
            raise ValueError(f"{self.kind} layers have no span")
        if least is not None and self.span < least:
            raise ValueError(f"{self.kind} layers have a span of at least {least}")
        if not 1 <= self.scale <= 256:
            raise ValueError("the scale of a group's blocks is from 1 to 256")

    def group(self, number: int, block_size: int, **common: int) -> Group:
        """`common` has the fields that all groups of a model share."""
        fields = {"number": number, "block_size": block_size * self.scale, **common}
        match self.kind:
            case "full":
                return Group(**fields)
            case "sliding":
                return Sliding(window=self.span, **fields)
            case "chunked-local":
                return ChunkedLocal(chunk=self.span, **fields)
            case "state":
                return Recurrent(**fields)
            case _:
                assert_never(self.kind)


def groups_of(layers: Iterable[Layers], **common: int) -> tuple[Group, ...]:
    """The groups, numbered in order. `common` has their `block_size` and any other field."""
    return tuple(each.group(number, **common) for number, each in enumerate(layers))


def common_block_size(groups: Iterable[Group]) -> int:
    """The blocks of all groups end together at the multiples of this. A hit of any other length
    ends inside a block, which its request must not write to: it gets a copy (`Memory.copy`)."""
    return math.lcm(*(group.block_size for group in groups))
