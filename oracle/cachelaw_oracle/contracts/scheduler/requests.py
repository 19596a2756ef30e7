"""Requests that crowd those before them, or want what those have left in the caches."""

from dataclasses import replace

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts.prefix.prompts import tidy, tokens
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.kv import followed_by, prefix_of
from cachelaw_spec.scheduler import STOP, Arrive, Lora, Media, Prompt, sampling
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
    # Mostly more urgent than those that run, which then give way.
    priority = max(0, 12 - number + pick(draw, (0, 0, 0, 1, 3))) if config.priorities else 0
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
    lengths: tuple[int, ...]
    if (tipping := _tipping_lengths(state, chunk)) and not one_in(draw, 4):
        lengths = tipping
    elif crowds or (config.max_drafts and one_in(draw, 2)):  # Drafts need room for an answer.
        size = config.block_size
        lengths = (1, size, size, 2 * size, chunk, chunk + 1, 2 * chunk, longest // 2)
    else:
        lengths = (chunk + 1, longest - chunk, longest - 2, longest - 1, longest, longest)
    length = max(1, min(pick(draw, lengths), longest))
    if state.traits.refuses_long_prompts and one_in(draw, 20):
        length = longest + pick(draw, (1, 2))
    salt = pick(draw, (None, "s", "t")) if "salt" in plan.features else None
    media = _media(draw, state, length)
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
    lengths = (
        (room - sum(min(count, steps * chunk) // config.block_size for count in behind))
        * config.block_size
        for steps in (2, 3)
    )
    return tuple(length for length in lengths if tables and 0 < length <= chunk + 1)


def _media(draw: DrawFn, state: State, length: int) -> tuple[Media, ...]:
    """Few identifiers, so that items repeat within a prompt and across requests."""
    largest, items, end = state.config.max_item_tokens, list[Media](), 0
    sizes = {"a": largest, "b": largest, "c": max(1, largest - 1), "d": max(1, largest // 2)}
    while largest and end < length and len(items) < 3 and not one_in(draw, 6):
        name = pick(draw, "aabcd")
        items.append(Media(name, end + pick(draw, (0, 0, 1, 2)), sizes[name]))
        end = items[-1].offset + sizes[name]
    return tuple(items)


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
