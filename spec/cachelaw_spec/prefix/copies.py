"""Copies of blocks, to a host tier, back from it or within the pool.

Copies run one after another, in the order given, beside the forward passes. The shadow performs
each at once, which comes to the same as long as no pass meets one that is still in flight.
"""

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.operations import Copy
from cachelaw_spec.prefix.state import State, blocks_of, held_blocks, running


def perform_copy(state: State, copy: Copy) -> State:
    """A copy takes what has been written. What is only planned is not there yet."""
    offsets = range(state.config.block_size)
    source = state.host if copy.kind == "load" else state.written
    target = state.host if copy.kind == "offload" else state.written
    slots = {
        (copy.target, offset): source[copy.source, offset]
        for offset in offsets
        if (copy.source, offset) in source
    }
    target = target.without((copy.target, offset) for offset in offsets).updated(slots)
    state = replace(state, copies=(*state.copies, copy))
    return replace(state, host=target) if copy.kind == "offload" else replace(state, written=target)


def check_targets(before: State, copies: tuple[Copy, ...]) -> Evidence:
    """A copy into the pool is a write like any other."""
    for copy in copies:
        if copy.kind != "offload" and copy.target in held_blocks(before):
            expected, observed = "a copy into a free block", f"block {copy.target} is held"
            yield Violation(laws.HELD_BLOCKS_ARE_SAFE, "overwritten by a copy", expected, observed)


def check_host_size(state: State) -> Evidence:
    if (used := len({slot for slot, _ in state.host})) > state.config.host_blocks:
        expected, observed = f"at most {state.config.host_blocks} host slots", f"{used} in use"
        yield Violation(
            laws.BLOCKS_ARE_CONSERVED, "more slots than the host has", expected, observed
        )


def check_landed(state: State, in_flight: tuple[Copy, ...]) -> Evidence:
    """At a forward pass, given the copies that may still be running beside it."""
    if not state.planned or not state.copies:
        return
    yield laws.COPIES_LAND_FIRST
    batch = [name for name, request in running(state).items() if request.in_flight]
    used = {block for name in batch for block in blocks_of(state, name)}
    written = {block for block, _ in state.planned}
    for copy in in_flight:
        if copy.kind != "offload" and copy.target in used:
            cause, block = "used before its copy arrives", copy.target
        elif copy.kind != "load" and copy.source in written:
            cause, block = "overwritten before its copy leaves", copy.source
        else:
            continue
        expected = f"the forward pass waits for {copy}"
        yield Violation(laws.COPIES_LAND_FIRST, cause, expected, f"it uses block {block} meanwhile")
