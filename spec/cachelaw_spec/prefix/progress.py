"""Progress: what an engine owes, since a cache that refuses and never hits is perfectly safe."""

import math
from typing import get_args

from cachelaw_spec.contract import Evidence, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.kv import Prompt
from cachelaw_spec.prefix import laws
from cachelaw_spec.prefix.state import Name, Request, State, held_blocks, running, table_of
from cachelaw_spec.prefix.traits import Moment
from cachelaw_spec.prefix.windows import block_texts, hittable_texts, possible_hits

_MOMENTS: tuple[Moment, ...] = get_args(Moment)


def visible_blocks(state: State, name: str, now: Moment) -> dict[Name, str]:
    """The blocks that a request holds, and that its engine has promised to show by `now`."""
    request, config, visible = state.requests[name], state.config, {}
    texts = block_texts(request.content, request.scheduled, config.block_size, config.lookahead)
    for group in config.groups:
        table = table_of(state, name, group)
        for index in _worth_keeping(state, request, group, min(len(texts), len(table))):
            end = len(texts[index].tokens)
            decoded = end > request.prompt_length
            moment = state.traits.decoded_visible_at if decoded else state.traits.prompt_visible_at
            if moment not in _passed(request, end, now):
                break
            if table[index] is not None:
                visible[group, texts[index]] = "decoded" if decoded else "prompt"
    return visible


def _passed(request: Request, end: int, now: Moment) -> tuple[Moment, ...]:
    """The moments that have come for a block, which lags if it has yet to be written."""
    if end <= request.computed:
        return _MOMENTS[: _MOMENTS.index(now) + 1]
    return () if request.loading else ("allocation",)


def _worth_keeping(state: State, request: Request, group: int, count: int) -> range:
    """Which of its first `count` blocks a request must leave in the cache."""
    config = state.config
    if not config.sparse_windows or config.windows[group] is None:
        return range(count)
    again = max(0, request.prompt_length - max(1, config.lookahead)) // config.block_size
    return range(config.blocks_behind(group, again * config.block_size), min(again, count))


def publish(state: State, shown: State, name: str, now: Moment) -> State:
    """Owe hits on what a request holds in the state `shown`."""
    if state.under_pressure:
        return state
    return replace(state, visible=state.visible.updated(visible_blocks(shown, name, now)))


def note_made(state: State, request: Request, *, abandoned: bool = False) -> State:
    """Record the blocks that a request's next forward pass completes, or would have."""
    size = state.config.block_size
    ends = range((request.computed // size + 1) * size, request.scheduled + 1, size)
    texts = [request.content.tokens[:end] for end in ends]
    made = {text: text not in state.made_once and not abandoned for text in texts}
    return replace(state, made_once=state.made_once.updated(made))


def blocks_wanted(state: State, name: str, request: Request) -> int:
    """The blocks that all of a request needs beyond those it has, if nothing hits."""
    config, ahead = state.config, state.traits.lookahead_tokens + state.config.lookahead
    blocks = config.blocks_for(len(request.content.tokens) + len(request.drafts) + ahead)
    return sum(max(0, blocks - len(table_of(state, name, group))) for group in config.groups)


def feel_pressure(state: State, blocks: int) -> State:
    """Note a demand for blocks. Nothing need be lost until the larger tier has been used up."""
    demand = state.blocks_taken + blocks + state.traits.spare_blocks
    room = max(state.config.num_blocks, state.config.host_blocks)
    return replace(state, under_pressure=state.under_pressure or demand > room)


def owed_blocks(state: State) -> dict[Name, str]:
    """Under pressure only held blocks are sure to be there, and only those that never had a twin:
    an engine may have entered the other copy in its index, and evicted that."""
    owed, lookahead = {} if state.under_pressure else dict(state.visible), state.config.lookahead
    for name, request in running(state).items():
        if request.computed_at_reset is None:
            for (group, text), kind in visible_blocks(state, name, "commit").items():
                tokens = text.tokens[: len(text.tokens) - lookahead]
                if not state.under_pressure or state.made_once.get(tokens):
                    owed[group, text] = kind
    return owed


def check_longest(state: State, content: Prompt, hit_tokens: int) -> Evidence:
    """Judge a lookup, in the state before it."""
    config = state.config
    texts = hittable_texts(content, config.block_size, config.lookahead)
    if not texts or (config.lookahead and state.traits.shortens_hits):
        return
    owed = owed_blocks(state)
    lengths = possible_hits(config, texts, owed.__contains__)[1:]
    if lengths:
        yield laws.HIT_IS_LONGEST
    if missed := [length for length in lengths if length > hit_tokens]:
        cause = f"misses a {owed[0, texts[missed[0] // config.block_size - 1]]} block"
        expected, observed = f"a hit of {lengths[-1]} tokens", f"a hit of {hit_tokens}"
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
