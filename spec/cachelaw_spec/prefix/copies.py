"""Copies of blocks: to a host tier, back from it, or within the pool.

A hit that ends inside a block cannot share it, since the request goes on to write there. It gets a
copy: copy-on-write. A checkpoint is copied likewise, to be restored or to outlive its request.

Copies run one after another, in the order given, beside the forward passes. The shadow performs
each at once, which comes to the same as long as no pass meets one that is still in flight.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.prefix import eviction, model, tables
from cachelaw_spec.prefix.operations import Copy
from cachelaw_spec.prefix.state import State


def perform(state: State, copy: Copy) -> State:
    """A copy takes what has been written. What is only planned is not there yet."""
    contents = state.memory.block("host" if copy.kind == "load" else "device", copy.source)
    memory = state.memory.put("host" if copy.kind == "offload" else "device", copy.target, contents)
    if copy.kind in ("within", "save"):
        ends = state.left_in_flight | {copy.source, copy.target}
        state = replace(eviction.note_blocks(state, 1), left_in_flight=ends)
    return replace(state, memory=memory, copies=(*state.copies, copy))


def check_targets(before: State, after: State, copies: tuple[Copy, ...]) -> Evidence:
    """A copy into the pool is a write like any other, and the host has only so much room."""
    kept = [{*before.blocks_of(name)} & {*after.blocks_of(name)} for name in before.tables]
    for copy in copies:
        if copy.kind != "offload" and any(copy.target in blocks for blocks in kept):
            expected, observed = "a copy into a free block", f"block {copy.target} is held"
            yield Violation(model.HELD_BLOCKS_ARE_SAFE, "overwritten by a copy", expected, observed)
    used, room = len({block for block, _ in after.memory.host}), after.config.host_blocks
    if used > room:
        cause, expected = "more slots than the host has", f"at most {room} host slots"
        yield Violation(tables.BLOCKS_ARE_CONSERVED, cause, expected, f"{used} in use")


COPIES_LAND_FIRST = Law(
    "prefix.copies-land-first",
    "safety",
    "A forward pass neither reads nor reuses a block whose copy is still in flight.",
    premise="a forward pass follows a copy",
    needs="host_tier",
    harm="wrong-data",
)


def check_landed(state: State, in_flight: tuple[Copy, ...]) -> Evidence:
    """At a forward pass, given the copies that may still be running beside it."""
    if not state.planned or not state.copies:
        return
    if state.traits.host_tier:
        yield COPIES_LAND_FIRST
    batch = [name for name, request in state.requests.items() if request.in_flight]
    used = {block for name in batch for block in state.blocks_of(name)}
    written = {block for block, _ in state.planned}
    for copy in in_flight:
        if copy.kind != "offload" and copy.target in used:
            cause, block = "used before its copy arrives", copy.target
        elif copy.kind != "load" and copy.source in written:
            cause, block = "overwritten before its copy leaves", copy.source
        else:
            continue
        expected = f"the forward pass waits for {copy}"
        yield Violation(COPIES_LAND_FIRST, cause, expected, f"it uses block {block} meanwhile")
