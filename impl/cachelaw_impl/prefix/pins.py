"""A pin is one more holder of a prefix: a request that has computed just that, and never runs."""

from array import array
from collections.abc import Sequence
from copy import copy

from cachelaw_impl.prefix.groups import Group, common_scale
from cachelaw_impl.prefix.request import Request


def pin_of(request: Request, groups: Sequence[Group], most: int) -> tuple[Request, "array[int]"]:
    """The pin of up to so many of a request's published blocks, and what it must hold."""
    pin, count, blocks = copy(request), min(most, request.published), array("i")
    pin.published = count - count % common_scale(groups)
    pin.window_at, pin.tables, pin.checkpoints = pin.published * request.block_size, [], set()
    for group, whole in zip(groups, request.tables, strict=True):
        pin.tables.append(table := whole[: pin.published // group.scale])
        blocks += (needed := table[group.first_needed(pin.window_at) :])
        if 0 in needed or (group.is_state and not request.checkpoints.issuperset(needed)):
            raise ValueError(
                f"the request does not hold what group {group.index} needs "
                f"to go on from token {pin.window_at}"
            )
        if group.is_state:
            pin.checkpoints.update(needed)
    return pin, blocks
