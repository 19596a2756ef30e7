"""Requests that crowd those before them, want what those have left, or only look as if they do."""

from collections.abc import Mapping
from dataclasses import replace

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts import aiming
from cachelaw_oracle.contracts.prefix.prompts import tidy, tokens
from cachelaw_oracle.search.generator import Plan, one_in, pick
from cachelaw_spec.engine import PLACEHOLDER, Lora, Prompt, Send
from cachelaw_spec.engine.state import Request, State
from cachelaw_spec.kv import exact, followed_by, prefix_of

NAMES = ("a", "b", "1")
"""For salts and adapters alike, so that a key which mixes the two up will collide."""
WORD = exact.TEXT[0]


def send(
    draw: DrawFn, plan: Plan, state: State, progress: Mapping[str, int], number: int, crowds: bool
) -> Send:
    earlier, config = list(state.requests.values()), state.config
    # More is asked of the caches where more can go wrong with a hit.
    wants_hits = plan.features & {"salt", "lora", "host_tier"} or config.max_item_tokens
    if earlier and one_in(draw, 2 if wants_hits else 4):
        prompt = _follow(draw, state, pick(draw, earlier))
        prompt = _lookalike(draw, plan, state, prompt) if one_in(draw, 2) else prompt
    else:
        length = aiming.prompt_length(draw, config, tipping_lengths(state, progress), crowds)
        prompt = fresh(draw, plan, state, length)
    room = config.max_length - len(prompt.tokens)
    count = min(room, pick(draw, (1, 2, 3, 5, 7) if config.max_drafts else (1, 2, 2, 3, 3, 4, 7)))
    stop = None
    if "stops" in plan.features and one_in(draw, 2):  # An end that the engine cannot see coming.
        stop = exact.answer(state.traits.layers, prompt, count, state.versions[-1])[-1]
        count = min(room, count + 2)
    answers = pick(draw, (1, 1, 2, 3)) if "several_answers" in plan.features else 1
    priority = aiming.urgency(draw, number) if config.priorities else 0
    return Send(f"r{number}", prompt, count, answers, priority, stop)


def fresh(draw: DrawFn, plan: Plan, state: State, length: int) -> Prompt:
    longest = state.config.max_length - 1
    salt = pick(draw, (None, *NAMES)) if "salt" in plan.features else None
    media = aiming.media_items(draw, state.config.max_item_tokens, length)
    length = max([length, *(min(longest, item.offset + item.length) for item in media)])
    text = tuple(WORD + token for token in tokens(draw, length))
    return tidy(Prompt(text, salt, pick(draw, _adapters(state)), media))


def transcript(state: State, earlier: Request) -> Prompt:
    """The prompt with its answer, as the next turn of a conversation sends it."""
    prompt, told = earlier.send.prompt, earlier.answers[0].tokens
    rest, weights = earlier.send.max_tokens - len(told), state.versions[-1]
    answer = told + exact.answer(state.traits.layers, followed_by(prompt, told), rest, weights)
    whole = followed_by(prompt, (*answer, WORD))
    if prompt.lora and not state.adapters[prompt.lora]:  # Its name may have other weights now.
        heirs = [each for each in _adapters(state) if each and each.name == prompt.lora.name]
        whole = replace(whole, lora=heirs[0] if heirs else None)
    return cut(whole, state.config.max_length - 1)


def cut(prompt: Prompt, length: int) -> Prompt:
    """The start of a prompt. An item that no longer fits becomes text."""
    start = prefix_of(prompt, length)
    return tidy(replace(start, tokens=tuple(WORD if t == PLACEHOLDER else t for t in start.tokens)))


def _adapters(state: State) -> list[Lora | None]:
    return [None, *(lora for lora, is_loaded in state.adapters.items() if is_loaded)]


def tipping_lengths(state: State, progress: Mapping[str, int]) -> tuple[int, ...]:
    size, room, behind = state.config.block_size, state.config.num_blocks, []
    for name in state.live:
        if (computed := progress.get(name, 0)) > 0:
            request, blocks = state.requests[name], -(-computed // size)
            length = len(request.send.prompt.tokens) + len(request.answers[0].tokens)
            behind.append(max(1, length - blocks * size))
            room -= blocks
    return aiming.tipping_lengths(state.config, room, behind)


def _follow(draw: DrawFn, state: State, earlier: Request) -> Prompt:
    """The same prompt, its start, its next turn, or another turn after its start."""
    whole = transcript(state, earlier)
    start = cut(whole, 1 + pick(draw, range(len(whole.tokens))))
    match pick(draw, ("same", "start", "next turn", "branch")):
        case "same":
            return cut(whole, len(earlier.send.prompt.tokens))
        case "start":
            return start
        case "branch":
            more = (WORD + 3,) * pick(draw, (1, state.config.block_size + 1))
            return cut(followed_by(start, more), state.config.max_length - 1)
    return whole


def _lookalike(draw: DrawFn, plan: Plan, state: State, prompt: Prompt) -> Prompt:
    """The same tokens with one other part of the identity, if this history has any."""
    options = [replace(prompt, lora=lora) for lora in _adapters(state)]
    if "salt" in plan.features:
        options += [replace(prompt, salt=salt) for salt in (None, *NAMES)]
        if prompt.lora:
            options.append(replace(prompt, salt=prompt.lora.name, lora=None))
    for item in prompt.media:
        other = replace(item, identifier=item.identifier.swapcase())
        media = tuple(other if each is item else each for each in prompt.media)
        options += [replace(prompt, media=media)] * 2
    return pick(draw, [each for each in options if each != prompt] or [prompt])
