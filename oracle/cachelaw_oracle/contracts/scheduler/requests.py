"""Requests that crowd those before them, or want what those have left in the caches."""

from dataclasses import replace

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts import aiming
from cachelaw_oracle.contracts.prefix.prompts import tidy, tokens
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.kv import followed_by, prefix_of
from cachelaw_spec.scheduler import STOP, Arrive, Lora, Prompt, sampling
from cachelaw_spec.scheduler.state import State

_LORAS = (None, Lora("a", 1, "x"), Lora("b", 2, "y"), Lora("a", 3, "z"))
"""The last has other weights under the name of the first."""


def arrival(draw: DrawFn, plan: Plan, state: State, number: int, crowds: bool) -> Arrive:
    config, earlier = state.config, list(state.arrivals.values())
    follows = earlier and one_in(draw, 3 if config.max_loras or len(config.layers) > 1 else 5)
    if follows:
        prompt = _follow(draw, state, pick(draw, earlier))
    else:
        prompt = _fresh(draw, plan, state, crowds)
    if config.max_loras and not (follows and one_in(draw, 3)):
        prompt = replace(prompt, lora=pick(draw, _LORAS))
    answer = tokens(draw, pick(draw, (1, 2, 3, 5, 7) if config.max_drafts else (1, 2, 2, 3, 3, 4)))
    if one_in(draw, 4):  # An end that the scheduler cannot see coming.
        answer = (*answer[:-1], STOP, 1, 2)
    wrong = pick(draw, range(2 ** len(answer))) if config.max_drafts else 0
    priority = aiming.urgency(draw, number) if config.priorities else 0
    places = tuple(place for place in range(len(answer)) if wrong >> place & 1)
    return Arrive(f"r{number}", prompt, answer, priority, places)


def tipping_arrivals(state: State, number: int) -> list[Arrive]:
    """The most urgent requests yet, whose first decoded token finds the pool empty."""
    chunk = state.config.max_chunk or state.config.token_budget
    return [
        Arrive(f"r{number}", Prompt((3,) * length), (1, 2, 1))
        for length in _tipping_lengths(state, chunk)
        if state.config.priorities and length < state.config.max_length
    ]


def transcript(state: State, earlier: Arrive) -> Prompt:
    """The prompt with its answer, as the next turn of a conversation sends it."""
    return _cut(followed_by(earlier.prompt, (*earlier.answer, 1)), state.config.max_length - 1)


def _fresh(draw: DrawFn, plan: Plan, state: State, crowds: bool) -> Prompt:
    """A long prompt that takes several steps, or a shorter one that competes with it."""
    config = state.config
    longest, chunk = config.max_length - 1, config.max_chunk or config.token_budget
    length = aiming.prompt_length(draw, config, _tipping_lengths(state, chunk), crowds)
    if state.traits.refuses_long_prompts and one_in(draw, 20):
        length = longest + pick(draw, (1, 2))
    salt = pick(draw, (None, "s", "t")) if "salt" in plan.features else None
    media = aiming.media_items(draw, config.max_item_tokens, length)
    length = max([length, *(min(longest, item.offset + item.length) for item in media)])
    return tidy(Prompt(tokens(draw, length), salt, media=media))


def _tipping_lengths(state: State, chunk: int) -> tuple[int, ...]:
    """Prompts that take just the blocks that the running requests leave in the next few steps."""
    config = state.config
    tables = {name: state.tables[name][0] for name in state.live if name in state.tables}
    held = {
        block
        for name in tables
        for group, table in state.tables_of(name)
        for block in table[group.blocks_behind(max(0, len(table) * group.block_size - chunk)) :]
    }
    room = (config.num_blocks - len(held - {None})) // len(config.groups)
    behind = [
        max(1, state.sampler.lengths[name] - len(table) * config.block_size)
        for name, table in tables.items()
    ]
    return aiming.tipping_lengths(config, room, behind)


def _follow(draw: DrawFn, state: State, earlier: Arrive) -> Prompt:
    """The same prompt, its start, its next turn, or what the draft model took that to be."""
    whole, known = transcript(state, earlier), len(earlier.prompt.tokens)
    match pick(draw, ("same", "start", "next turn", "drafts")):
        case "same":
            return _cut(whole, known)
        case "start":
            return _cut(whole, 1 + pick(draw, range(len(whole.tokens))))
        case "drafts":
            guessed = earlier.prompt.tokens + sampling.drafts(
                earlier, known, len(earlier.answer) + 1
            )
            return replace(whole, tokens=guessed[: len(whole.tokens)])
    return whole


def _cut(prompt: Prompt, length: int) -> Prompt:
    return tidy(prefix_of(prompt, length))
