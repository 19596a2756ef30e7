"""How the shadow memory changes: writes are planned, abandoned, or made stale by a reset."""

from dataclasses import replace

from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.prefix import progress
from cachelaw_spec.prefix.identity import followed_by, prefix_of
from cachelaw_spec.prefix.state import Address, Slot, State, addresses, held_blocks, running


def plan_writes(state: State, name: str) -> State:
    """Enter what the next forward pass writes for a request. The old contents are lost."""
    request = state.requests[name]
    content = followed_by(request.content, request.drafts)
    targets = addresses(state, name, request.computed, request.scheduled + len(request.drafts))
    stale = bool(request.computed_at_reset)
    planned = {
        address: Slot(prefix_of(content, position + 1), name, position >= request.scheduled, stale)
        for position, address in targets.items()
    }
    overwritten = dict(state.overwritten)
    for block, offset in planned.keys() & state.written.keys():
        old = state.written[block, offset].prefix
        overwritten[old] = overwritten.get(old, frozenset()) | {block}
    return replace(
        state,
        written=state.written.without(planned),
        planned=state.planned.updated(planned),
        overwritten=FrozenMap(overwritten),
    )


def abandon(state: State, name: str, table: tuple[int, ...]) -> State:
    """A request leaves before its forward pass. No hit is owed on what it would have written."""
    unwritten = {address: slot for address, slot in state.planned.items() if slot.writer == name}
    built_upon = not held_blocks(state).isdisjoint(block for block, _ in unwritten)
    return replace(
        progress.note_made(state, state.requests[name], abandoned=True),
        planned=state.planned.without(unwritten),
        written=state.written.updated(unwritten if state.traits.caller_ensures_written else {}),
        left_in_flight=state.left_in_flight.union(table),
        under_pressure=state.under_pressure or built_upon,
    )


def reset(state: State) -> State:
    """Requests that run on through a reset build on dead blocks, and keep the pool in use."""
    survivors = {
        name: replace(request, computed_at_reset=request.computed)
        for name, request in running(state).items()
    }
    tainted = {at: slot for at, slot in state.planned.items() if survivors[slot.writer].computed}
    return replace(
        state,
        requests=state.requests.updated(survivors),
        written=_made_stale(state.written),
        planned=state.planned.updated(_made_stale(tainted)),
        host=_made_stale(state.host),
        visible=FrozenMap(),
        blocks_taken=0,
        under_pressure=bool(survivors or state.left_in_flight),
    )


def _made_stale(memory: dict[Address, Slot]) -> FrozenMap[Address, Slot]:
    return FrozenMap({at: replace(slot, before_reset=True) for at, slot in memory.items()})
