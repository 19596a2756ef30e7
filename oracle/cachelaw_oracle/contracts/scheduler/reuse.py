"""Moves that bring KV back: from a checkpoint, a shared part of a block, the host or a session.

A cache that has been spoilt does harm only when it is read. So these moves put a prompt in, disturb
it at a chosen moment, and ask for it again.
"""

from dataclasses import replace

from hypothesis.strategies import DrawFn

from cachelaw_oracle.contracts import aiming
from cachelaw_oracle.contracts.prefix.prompts import tidy, tokens
from cachelaw_oracle.contracts.scheduler.requests import arrival, transcript
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec.kv import followed_by, prefix_of
from cachelaw_spec.scheduler import Abort, Arrive, Prompt, Step, sessions
from cachelaw_spec.scheduler.state import State

STEP = Step()


def near_boundary(draw: DrawFn, state: State, longest: int) -> int:
    """A length just before, at or after the end of a block in some group, or of a key within it."""
    sizes = (state.config.block_size, *(group.block_size for group in state.config.groups))
    return aiming.near_boundary(draw, sizes, longest)


def short(draw: DrawFn, plan: Plan, state: State, number: int) -> Arrive:
    """A new prompt that leaves room for others, with an answer that may cross a boundary."""
    longest = state.config.max_length - 1
    length = near_boundary(draw, state, pick(draw, (longest // 2, longest // 2, longest)) or 1)
    prompt = Prompt((number + 10, *tokens(draw, length - 1)))
    return replace(arrival(draw, plan, state, number, True), prompt=prompt)


def branch(draw: DrawFn, plan: Plan, state: State, number: int, earlier: Arrive) -> Arrive:
    """An earlier prompt or transcript, or its start, which goes on like its siblings or alone."""
    whole, longest = transcript(state, earlier), state.config.max_length - 1
    known = len(earlier.prompt.tokens)
    cut = pick(draw, (known, known, known - 1, longest, near_boundary(draw, state, known)))
    size = max(group.block_size for group in state.config.groups)
    token = pick(draw, (7, 7, 7, number + 10))
    tail = (token,) * pick(draw, (0, 0, 1, 2, size, size + 1, size + 1, 2 * size + 1))
    prompt = tidy(prefix_of(followed_by(tidy(prefix_of(whole, max(1, cut))), tail), longest))
    return replace(arrival(draw, plan, state, number, True), prompt=prompt)


def fan_out(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    """Several requests that share a start, admitted together or while the first is part way."""
    earlier, opening = list(state.arrivals.values())[-3:], list[Arrive | Step]()
    if earlier and not one_in(draw, 3):
        first = pick(draw, earlier)
    else:
        first = short(draw, plan, state, number)
        opening = [first, *[STEP] * pick(draw, (0, 1, 1, 2, 3))]
    numbers = range(number + bool(opening), number + bool(opening) + pick(draw, (1, 2, 2, 3)))
    others = [branch(draw, plan, state, n, first) for n in numbers]
    if one_in(draw, 3):  # Several answers to one prompt.
        others = [replace(each, prompt=others[0].prompt) for each in others]
    return (*opening, *others, STEP)


def siblings(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    """A short prompt runs to its end. Others then go on alike from its last key, in one step."""
    config, longest = state.config, state.config.max_length - 1
    size = max(group.block_size for group in config.groups)
    keys = range(config.block_size, 2 * size + 1, config.block_size)
    shared = min(longest, pick(draw, [*keys, *(each for each in keys if each % size)]))
    length = min(longest, shared + 1)
    first = replace(filler(state, number, length), answer=(1, 2)[: pick(draw, (1, 1, 2))])
    tail = (7,) * pick(draw, (size + 1, 2 * size + 1, 2 * size + 1, 3 * size))
    prompt = prefix_of(followed_by(prefix_of(first.prompt, shared), tail), longest)
    numbers = range(number + 1, number + pick(draw, (2, 3, 3, 4)))
    others = (replace(arrival(draw, plan, state, n, True), prompt=prompt) for n in numbers)
    return (first, *steps_for(state, first), STEP, STEP, *others, STEP)


def beside_states(state: State) -> list[Prompt]:
    """Prompts that would hit at either end of a block whose state is from its middle."""
    texts = [transcript(state, each) for each in reversed(state.arrivals.values())]
    prompts = {}
    for slot in state.memory.device.values():
        group, tokens = state.config.groups[slot.group], len(slot.prefix.tokens)
        if group.updates_in_place and (excess := tokens % group.block_size):
            text = next((each for each in texts if prefix_of(each, tokens) == slot.prefix), None)
            for end in (tokens - excess + group.block_size, tokens - excess):
                if text and 0 < end < len(text.tokens):
                    prompts[tidy(prefix_of(text, end + 1))] = end > tokens
    return sorted(prompts, key=lambda prompt: not prompts[prompt])


def filler(state: State, number: int, length: int = 0) -> Arrive:
    """A request that shares nothing, and by default takes the whole pool."""
    prompt = Prompt((number + 10,) * (length or state.config.max_length - 1))
    return Arrive(f"r{number}", prompt, (1,))


def steps_for(state: State, request: Arrive) -> Operations:
    """About as many steps as it takes alone. Those that find the engine idle are left out."""
    config = state.config
    chunks = -(-len(request.prompt.tokens) // (config.max_chunk or config.token_budget))
    return (STEP,) * (chunks + len(request.answer) + config.plans_in_flight - 2)


def crowd_out(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    """A request runs, and another takes its blocks at once, while they may still be in a store."""
    first = short(draw, plan, state, number)
    steps, second = steps_for(state, first), filler(state, number + 1)
    cut = pick(draw, (len(steps), len(steps), 1 + pick(draw, range(len(steps)))))
    end = (Abort(first.request),) if "aborts" in plan.features and one_in(draw, 2) else ()
    return (first, *steps[:cut], *end, second, *steps_for(state, second))


def fetch(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    """One or two requests that can load, and perhaps an abort and a successor during the load."""
    earlier = [each for each in state.arrivals.values() if len(set(each.prompt.tokens)) > 1]
    loaders = []
    for each in range(number, number + pick(draw, (1, 1, 2, 2, 3))):
        if earlier and ("peer" not in state.traits.transfers or one_in(draw, 3)):
            loader = branch(draw, plan, state, each, pick(draw, earlier))
        else:
            loader = short(draw, plan, state, each)
        if "peer" in state.traits.transfers:
            length = len(loader.prompt.tokens)
            known = pick(draw, (length, length // 2, near_boundary(draw, state, length)))
            loader = replace(loader, remote_tokens=known)
        loaders.append(loader)
    steps = (STEP,) * pick(draw, (1, 1, 2, 3))
    if "aborts" not in plan.features or one_in(draw, 2):
        return (*loaders, *steps)
    successor = replace(filler(state, number + len(loaders)), answer=(1, 2))
    return (*loaders, *steps, Abort(loaders[0].request), successor, STEP)


def more_input(draw: DrawFn, state: State, number: int) -> Operations:
    """A waiting session goes on with another token than it sampled last, or is closed.

    Another request may then ask for the text that the session had before.
    """
    earlier = state.arrivals[pick(draw, sorted(state.sessions))]
    prompt = followed_by(sessions.kept(state, earlier.request), (7,) * pick(draw, (1, 2, 3, 5)))
    if len(prompt.tokens) >= state.config.max_length or one_in(draw, 4):
        return Abort(earlier.request), STEP
    answer, name = tokens(draw, pick(draw, (1, 2, 3))), f"r{number}"
    more = Arrive(name, prompt, answer, earlier.priority, session=True, takes_over=earlier.request)
    as_it_was = Arrive(f"r{number + 1}", transcript(state, earlier), (1,))
    return (more, STEP) if one_in(draw, 2) else (more, STEP, Abort(name), as_it_was, STEP)


def namesake(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    """A request is aborted, perhaps with a plan in flight, and the next has its id."""
    victim = pick(draw, list(state.live))
    successor = replace(arrival(draw, plan, state, number, True), takes_over=victim)
    return Abort(victim), successor, STEP
