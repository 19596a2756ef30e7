"""Judging a lookup. `model` says when a hit is sound, and here are more ways for one to go wrong.

A miss tests the laws too. If the pool holds a block that would fit but for one thing, then an
engine that overlooks that thing would have hit it.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, product

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Address, Group, differences, prefix_of, stamp
from cachelaw_spec.prefix import connector, drafts, model, recurrent
from cachelaw_spec.prefix.state import Read, State

LAST_TOKEN_IS_COMPUTED = Law(
    "prefix.last-token-is-computed",
    "safety",
    "A hit leaves at least the last token to compute, so that there are logits.",
    premise="every token of a request is in the pool",
    harm="crash",
)


def check_hit(state: State, name: str, hit_tokens: int) -> Evidence:
    """Judge a lookup, in a state that has the request's table but not yet its writes."""
    request, size = state.requests[name], state.config.block_size
    length = len(request.content.tokens)
    if not 0 <= hit_tokens < length:
        cause = "nothing left to compute" if hit_tokens > 0 else "negative hit"
        expected = f"a hit of 0 to {length - 1} tokens"
        yield Violation(LAST_TOKEN_IS_COMPUTED, cause, expected, f"a hit of {hit_tokens}")
    if hit_tokens > 0:
        yield model.HIT_IS_SOUND
        for group in state.config.attention_groups:
            start = group.first_read(request.position)
            yield from check_reuse(state, name, group, start, request.computed)
        for group in state.config.state_groups:
            yield recurrent.STATE_IS_EXACT
            yield from check_state(state, name, group)
    end_of_miss = (max(hit_tokens, 0) // size + 1) * size
    if end_of_miss <= length:
        yield from _tested_by_miss(state, name, end_of_miss)


def check_reuse(state: State, name: str, group: Group, start: int, end: int) -> list[Violation]:
    """Judge slots that a request takes over. Only the first wrong block is reported, by its last
    wrong slot, whose prefix shows every difference in the block."""
    size = group.block_size
    for first in range(start - start % size, end, size):
        block = model.reads(state, name, group, max(first, start), min(first + size, end))
        for read in reversed([*block]):
            if violations := _check_read(state, read):
                return violations
    return []


def check_state(state: State, name: str, group: Group) -> list[Violation]:
    """Judge the one slot of a state group that a request reads."""
    request = state.requests[name]
    violations = [*recurrent.check_state(state, name, group)]
    start = group.first_read(request.position)
    return violations or check_reuse(state, name, group, start, request.computed)


SALTS_ARE_ISOLATED = Law(
    "prefix.salts-are-isolated",
    "safety",
    "Requests with different salts share nothing.",
    premise="a block would fit a request but for its salt",
    needs="salt",
    harm="wrong-data",
)
NO_STALE_NAMES = Law(
    "prefix.no-stale-names",
    "safety",
    "A block that has been given new contents no longer answers for its old ones.",
    premise="a request wants a block that has been overwritten",
    harm="wrong-data",
)


def _check_read(state: State, read: Read) -> list[Violation]:
    """Blame the law that says most about the cause. KV that crosses from one salt to another
    breaks their isolation as well, whatever else is wrong with it."""
    parts = read.fault.parts if read.fault else frozenset()
    if parts == {"salt"}:
        return [read.breaks(SALTS_ARE_ISOLATED, "differs in salt", parts)]
    if "tokens" in parts and read.address[0] in state.overwritten.get(read.wanted.prefix, ()):
        found = [read.breaks(NO_STALE_NAMES, "block was overwritten")]
    else:
        found = model.check_read(read) or connector.check_read(state, read)
        found = found or drafts.check_read(read)
    if "salt" in parts:  # With no parts of its own, or it would pass for the simpler fault.
        found.append(read.breaks(SALTS_ARE_ISOLATED, "differs in salt"))
    return found


def note_overwritten(state: State, addresses: Iterable[Address]) -> State:
    """Remember which prefixes these slots held, before they are given new contents."""
    blocks = dict(state.overwritten)
    for block, offset in state.memory.device.keys() & addresses:
        prefix = state.memory.device[block, offset].prefix
        blocks[prefix] = blocks.get(prefix, frozenset()) | {block}
    return replace(state, overwritten=FrozenMap(blocks))


def _tested_by_miss(state: State, name: str, end: int) -> Iterator[Law]:
    """The laws that forbade a hit on the block that ends at `end`."""
    content = state.requests[name].content
    wanted = state.config.kv_groups[0].slot(content, end - 1)
    for slot in chain(state.memory.device.values(), state.planned.values()):
        if slot.prefix.tokens != wanted.prefix.tokens:
            continue
        if parts := differences(slot.prefix, wanted.prefix):
            if parts == {"salt"}:
                yield SALTS_ARE_ISOLATED
        elif slot.before_reset:
            yield model.RESET_IS_TOTAL
        elif law := drafts.forbidding_law(slot, wanted):
            yield law
        elif wanted.prefix == content:
            yield LAST_TOKEN_IS_COMPUTED
    if wanted.prefix in state.overwritten:
        yield NO_STALE_NAMES
    for other, request in state.running().items():
        uncomputed = other != name and request.computed < end
        if uncomputed and prefix_of(request.content, end) == wanted.prefix:
            yield connector.LOADS_LAND_FIRST if request.loading else model.WRITTEN_BEFORE_READ


def check_written(state: State) -> Evidence:
    """At a forward pass: a hit on a planned slot is only good if its writer is still there.

    A state may have been moved or overwritten since it was last looked at, so it is judged anew.
    """
    batch = [item for item in state.requests.items() if item[1].in_flight]
    for (name, request), group in product(batch, state.config.state_groups):
        if request.computed_at_reset is None:
            yield from check_state(state, name, group)
    for (name, request), group in product(batch, state.config.attention_groups):
        start = group.first_read(request.position)
        for position, address in state.addresses(name, group, start, request.computed).items():
            if state.slot_at(address) is None:
                [read] = model.reads(state, name, group, position, position + 1)
                yield from model.check_read(read)
                return


def check_bytes(state: State, read_back: Mapping[str, tuple[int, ...]]) -> Evidence:
    """At a forward pass: the engine's real memory holds what the shadow does."""
    for name, request in state.running().items():
        found = dict(enumerate(read_back.get(name, ())))
        end = request.scheduled if request.in_flight else 0
        for position, address in state.addresses(name, state.config.kv_groups[0], 0, end).items():
            if (slot := state.slot_at(address)) and found.get(position) != stamp(slot.prefix):
                expected = f"stamp {stamp(slot.prefix)} at position {position} of {name}"
                observed = f"block {address[0]} gives {found.get(position)}"
                yield Violation(model.HIT_IS_SOUND, "stored bytes differ", expected, observed)
                return
