"""Safety of reuse: is what a request is told to read really its own KV?"""

from collections.abc import Mapping
from itertools import product

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.kv import Prompt, describe, differences, prefix_of, stamp
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.state import Address, Slot, State, addresses, read, running


def check_hit(state: State, name: str, hit_tokens: int) -> Evidence:
    """Judge a lookup, in a state that has the request's table but not yet its writes."""
    content, size = state.requests[name].content, state.config.block_size
    length = len(content.tokens)
    if not 0 <= hit_tokens < length:
        cause = "nothing left to compute" if hit_tokens > 0 else "negative hit"
        expected = f"a hit of 0 to {length - 1} tokens"
        yield Violation(laws.LAST_TOKEN_IS_COMPUTED, cause, expected, f"a hit of {hit_tokens}")
    if hit_tokens > 0:
        yield laws.HIT_IS_SOUND
        for group in state.config.groups:
            start = state.config.first_read(group, state.requests[name].position)
            yield from check_reuse(state, name, group, start, min(hit_tokens, length))
    next_boundary = (max(hit_tokens, 0) // size + 1) * size
    if next_boundary <= length:
        yield from _temptations(state, name, next_boundary)


def check_reuse(state: State, name: str, group: int, start: int, end: int) -> Evidence:
    """Judge slots that a request takes over, and report on the first block that is wrong."""
    content, size = state.requests[name].content, state.config.block_size
    for first in range(start - start % size, end, size):
        # From the block's last slot backwards: its prefix shows every difference in the block.
        block = addresses(state, name, max(first, start), min(first + size, end), group)
        for position, address in reversed(block.items()):
            fault = _fault(state, address, group, prefix_of(content, position + 1))
            if fault := fault or _lookahead_fault(state, address, content, position):
                yield fault
                return


def check_reads(state: State) -> Evidence:
    """At a forward pass: a hit on a planned slot is only good if its writer is still there."""
    in_flight = [item for item in running(state).items() if item[1].in_flight]
    for (name, request), group in product(in_flight, state.config.groups):
        start = state.config.first_read(group, request.position)
        for position, address in addresses(state, name, start, request.computed, group).items():
            if read(state, address) is None:
                yield _unwritten(address, prefix_of(request.content, position + 1))
                return


def check_bytes(state: State, read_back: Mapping[str, tuple[int, ...]]) -> Evidence:
    """At a forward pass: the real memory holds what the shadow does."""
    for name, request in running(state).items():
        found = dict(enumerate(read_back.get(name, ())))
        end = request.scheduled if request.in_flight else 0
        for position, address in addresses(state, name, 0, end).items():
            if (slot := read(state, address)) and found.get(position) != stamp(slot.prefix):
                expected = f"stamp {stamp(slot.prefix)} at position {position} of {name}"
                observed = f"block {address[0]} gives {found.get(position)}"
                yield Violation(laws.HIT_IS_SOUND, "stored bytes differ", expected, observed)
                return


def _fault(state: State, address: Address, group: int, wanted: Prompt) -> Violation | None:
    slot, (block, _) = read(state, address), address
    if slot is None:
        return _unwritten(address, wanted)
    loading = _is_loading(state, address)
    if (
        slot.prefix == wanted
        and slot.group == group
        and not (slot.draft or slot.before_reset or loading)
    ):
        return None
    parts = differences(slot.prefix, wanted) | ({"group"} if slot.group != group else set())
    expected = f"KV of {describe(wanted)}"
    observed = f"block {block} holds {slot.writer}'s KV of {describe(slot.prefix)}"
    if "tokens" in parts and block in state.overwritten.get(wanted, ()):
        return Violation(laws.NO_STALE_NAMES, "block was overwritten", expected, observed)
    if parts:
        law = laws.SALTS_ARE_ISOLATED if parts == {"salt"} else laws.HIT_IS_SOUND
        return Violation(law, "differs in " + ", ".join(sorted(parts)), expected, observed, parts)
    if slot.before_reset:
        return Violation(laws.RESET_IS_TOTAL, "written before the reset", "a miss", observed)
    if slot.draft:
        return Violation(laws.DRAFTS_STAY_PRIVATE, "written for a draft", "a miss", observed)
    if loading:
        return Violation(laws.LOADS_LAND_FIRST, "still loading", "a miss", observed)
    return None


def _is_loading(state: State, address: Address) -> bool:
    return address in state.planned and state.requests[state.planned[address].writer].loading


def _lookahead_fault(
    state: State, address: Address, content: Prompt, position: int
) -> Violation | None:
    """A lookahead that was never decoded fits nobody: the model went on with a token of its own."""
    if not state.config.lookahead or not (slot := read(state, address)) or not slot.ahead:
        return None
    end = position + 1 + state.config.lookahead
    wanted = prefix_of(content, end)
    if len(slot.ahead.tokens) == end and not differences(slot.ahead, wanted):
        return None
    observed = f"block {address[0]} holds {slot.writer}'s draft KV of {describe(slot.ahead)}"
    expected = f"draft KV of {describe(wanted)}"
    return Violation(laws.LOOKAHEAD_IS_SOUND, "followed by something else", expected, observed)


def _unwritten(address: Address, wanted: Prompt) -> Violation:
    observed = f"nothing has written slot {address[1]} of block {address[0]}, or is about to"
    return Violation(
        laws.WRITTEN_BEFORE_READ, "never written", f"KV of {describe(wanted)}", observed
    )


def _temptations(state: State, name: str, length: int) -> Evidence:
    """The laws that were tested by the first block that a request did not hit."""
    content = state.requests[name].content
    wanted, ahead = prefix_of(content, length), prefix_of(content, length + state.config.lookahead)
    slots: list[Slot] = [*state.written.values(), *state.planned.values()]
    for slot in (slot for slot in slots if slot.prefix.tokens == wanted.tokens):
        parts = differences(slot.prefix, wanted)
        if parts == {"salt"}:
            yield laws.SALTS_ARE_ISOLATED
        elif not parts and slot.before_reset:
            yield laws.RESET_IS_TOTAL
        elif not parts and slot.draft:
            yield laws.DRAFTS_STAY_PRIVATE
        elif not parts and slot.ahead not in (None, ahead):
            yield laws.LOOKAHEAD_IS_SOUND
        elif not parts and wanted == content:
            yield laws.LAST_TOKEN_IS_COMPUTED
    if wanted in state.overwritten:
        yield laws.NO_STALE_NAMES
    for other, request in running(state).items():
        uncomputed = other != name and request.computed < length
        if uncomputed and prefix_of(request.content, length) == wanted:
            yield laws.LOADS_LAND_FIRST if request.loading else laws.WRITTEN_BEFORE_READ
