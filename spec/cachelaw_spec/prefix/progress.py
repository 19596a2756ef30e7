"""Progress: what an engine owes, since a cache that refuses and never hits is perfectly safe."""

import math
from dataclasses import replace
from typing import get_args

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.identity import Prompt, prefix_of
from cachelaw_spec.prefix.state import Request, State, held_blocks, running
from cachelaw_spec.prefix.traits import Moment


def visible_prefixes(state: State, request: Request, now: Moment) -> dict[Prompt, str]:
    """The whole-block prefixes of a request that its engine has promised to show by `now`."""
    passed = get_args(Moment)[: get_args(Moment).index(now) + 1]
    size, visible = state.config.block_size, {}
    for length in range(size, request.scheduled + 1, size):
        decoded = length > request.prompt_length
        moment = state.traits.decoded_visible_at if decoded else state.traits.prompt_visible_at
        if moment not in passed:
            break
        visible[prefix_of(request.content, length)] = "decoded" if decoded else "prompt"
    return visible


def publish(state: State, request: Request, now: Moment) -> State:
    if state.under_pressure:
        return state
    return replace(state, visible=state.visible.updated(visible_prefixes(state, request, now)))


def note_made(state: State, request: Request, *, abandoned: bool = False) -> State:
    """Record the blocks that a request's next forward pass completes, or would have."""
    size = state.config.block_size
    ends = range((request.computed // size + 1) * size, request.scheduled + 1, size)
    texts = [request.content.tokens[:end] for end in ends]
    made = {text: text not in state.made_once and not abandoned for text in texts}
    return replace(state, made_once=state.made_once.updated(made))


def blocks_wanted(state: State, name: str, request: Request) -> int:
    """The blocks that all of a request needs beyond those it has, if nothing hits."""
    slots = len(request.content.tokens) + len(request.drafts) + state.traits.lookahead_tokens
    return max(0, state.config.blocks_for(slots) - len(state.tables.get(name, ())))


def feel_pressure(state: State, blocks: int) -> State:
    """Note a demand for blocks. Nothing need be lost until the larger tier has been used up."""
    demand = state.blocks_taken + blocks + state.traits.spare_blocks
    room = max(state.config.num_blocks, state.config.host_blocks)
    return replace(state, under_pressure=state.under_pressure or demand > room)


def owed_prefixes(state: State) -> dict[Prompt, str]:
    """Under pressure only held blocks are sure to be there, and only those that never had a twin:
    an engine may have entered the other copy in its index, and evicted that."""
    owed = {} if state.under_pressure else dict(state.visible)
    for request in running(state).values():
        if request.computed_at_reset is None:
            passed = replace(request, scheduled=request.computed)
            shown = visible_prefixes(state, passed, "commit")
            for prefix, kind in (shown | visible_prefixes(state, request, "allocation")).items():
                if state.under_pressure and not state.made_once.get(prefix.tokens):
                    break
                owed[prefix] = kind
    return owed


def check_longest(state: State, content: Prompt, hit_tokens: int) -> Evidence:
    """Judge a lookup, in the state before it."""
    visible, size = owed_prefixes(state), state.config.block_size
    boundaries = range(size, len(content.tokens), size)
    owed = [length for length in boundaries if prefix_of(content, length) in visible]
    if owed:
        yield laws.HIT_IS_LONGEST
    if missed := [length for length in owed if length > hit_tokens]:
        cause = f"misses a {visible[prefix_of(content, missed[0])]} block"
        expected, observed = f"a hit of {owed[-1]} tokens", f"a hit of {hit_tokens}"
        yield Violation(laws.HIT_IS_LONGEST, cause, expected, observed)


def check_admission(state: State, name: str, request: Request, refused: bool) -> Evidence:
    """Judge an allocation, in the state before it. Room may be kept for unfinished prompts."""
    others = {other: them for other, them in running(state).items() if other != name}
    kept = sum(blocks_wanted(state, other, them) for other, them in others.items())
    if others and name not in running(state):
        kept += math.ceil(state.traits.watermark * state.config.num_blocks)
    room = state.config.num_blocks - len(held_blocks(state) | state.left_in_flight) - kept
    wanted = blocks_wanted(state, name, request)
    if wanted > room:
        return
    fills_pool = not others and not state.left_in_flight and wanted == room > 0
    law = laws.POOL_IS_RECOVERED if fills_pool else laws.WHAT_FITS_IS_ADMITTED
    yield law
    if refused:
        cause = "refused a running request" if name in running(state) else "refused a new request"
        expected = f"{name} is granted: it needs at most {wanted} of {room} available blocks"
        yield Violation(law, cause, expected, "refused")


def check_reset(state: State, refused: bool) -> Evidence:
    if not running(state) and not state.left_in_flight:
        yield laws.IDLE_RESET_SUCCEEDS
        if refused:
            yield Violation(laws.IDLE_RESET_SUCCEEDS, "refused", "the reset succeeds", "refused")
