"""Progress: what an engine owes, since a cache that refuses and never hits is perfectly safe."""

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


def blocks_wanted(state: State, name: str, request: Request) -> int:
    """The blocks that all of a request needs beyond those it has, if nothing hits."""
    needed = state.config.blocks_for(len(request.content.tokens) + len(request.drafts))
    return max(0, needed - len(state.tables.get(name, ())))


def feel_pressure(state: State, blocks: int) -> State:
    """Note a demand for blocks. No engine needs to evict until it has used each block once."""
    demand = state.blocks_taken + blocks + state.traits.spare_blocks
    return replace(state, under_pressure=state.under_pressure or demand > state.config.num_blocks)


def check_longest(state: State, content: Prompt, hit_tokens: int) -> Evidence:
    """Judge a lookup, in the state before it."""
    if state.under_pressure:
        return
    visible = dict(state.visible)
    for request in running(state).values():
        if request.in_flight:
            visible |= visible_prefixes(state, request, "allocation")
    size = state.config.block_size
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
    promised = sum(blocks_wanted(state, other, them) for other, them in others.items())
    room = state.config.num_blocks - len(held_blocks(state)) - promised
    wanted = blocks_wanted(state, name, request)
    if wanted > room:
        return
    fills_pool = not others and wanted == room > 0
    law = laws.POOL_IS_RECOVERED if fills_pool else laws.WHAT_FITS_IS_ADMITTED
    yield law
    if refused:
        cause = "refused a running request" if name in running(state) else "refused a new request"
        expected = f"{name} is granted: it needs at most {wanted} of {room} available blocks"
        yield Violation(law, cause, expected, "refused")


def check_reset(state: State, refused: bool) -> Evidence:
    if not running(state):
        yield laws.IDLE_RESET_SUCCEEDS
        if refused:
            yield Violation(laws.IDLE_RESET_SUCCEEDS, "refused", "the reset succeeds", "refused")
