"""How the shadow memory changes: writes are planned, abandoned, or made stale by a reset."""

from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, followed_by, prefix_of
from cachelaw_spec.prefix import progress
from cachelaw_spec.prefix.state import Address, Slot, State, addresses, held_blocks, running


def plan_writes(state: State, name: str) -> State:
    """Enter what a connector and the next pass write for a request. The old contents are lost."""
    request, lookahead = state.requests[name], state.config.lookahead
    content, end = followed_by(request.content, request.drafts), request.scheduled
    stale, planned = bool(request.computed_at_reset), {}
    positions = range(request.computed, end + len(request.drafts))
    prefixes = {position: prefix_of(content, position + 1) for position in positions}
    for group in state.config.groups:
        for position, at in addresses(state, name, positions.start, positions.stop, group).items():
            ahead = prefix_of(request.content, position + 1 + lookahead) if lookahead else None
            planned[at] = Slot(prefixes[position], name, position >= end, stale, group, ahead)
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


def completed_lookahead(state: State, name: str, decoded: Prompt) -> dict[Address, Slot]:
    """The draft KV of a request's last positions was computed from the tokens that it now names."""
    end, lookahead, completed = state.requests[name].computed, state.config.lookahead, {}
    for group in state.config.groups:
        for position, address in addresses(
            state, name, max(0, end - lookahead), end, group
        ).items():
            if (slot := state.written.get(address)) and slot.writer == name:
                ahead = prefix_of(decoded, position + 1 + lookahead)
                completed[address] = slot._replace(ahead=ahead)
    return completed


def abandon(state: State, name: str, blocks: list[int]) -> State:
    """A request leaves before its forward pass. No hit is owed on what it would have written."""
    unwritten = {address: slot for address, slot in state.planned.items() if slot.writer == name}
    built_upon = not held_blocks(state).isdisjoint(block for block, _ in unwritten)
    excused = state.traits.caller_ensures_written and not state.requests[name].loading
    return replace(
        progress.note_made(state, state.requests[name], abandoned=True),
        planned=state.planned.without(unwritten),
        written=state.written.updated(unwritten if excused else {}),
        left_in_flight=state.left_in_flight.union(blocks),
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
    return FrozenMap({at: slot._replace(before_reset=True) for at, slot in memory.items()})
