"""Requests while others are part of the way through, and an operator's calls at any moment."""

from collections.abc import Iterator, Mapping, Sequence

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts import aiming
from cachelaw_oracle.contracts.engine.requests import (
    NAMES,
    WORD,
    cut,
    fresh,
    send,
    tipping_lengths,
    transcript,
)
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec import engine
from cachelaw_spec.engine import (
    Abort,
    ChangeWeights,
    LoadAdapter,
    Lora,
    Outcome,
    Prompt,
    Reset,
    Send,
    UnloadAdapter,
)
from cachelaw_spec.engine.state import State
from cachelaw_spec.kv import followed_by

STEP = engine.Step()
UNTIL_IDLE = (STEP,) * 1000
"""Steps are left out once the engine is idle, or has stalled."""


@composite
def moves(draw: DrawFn, plan: Plan, state: State, steps: Sequence[Step]) -> Operations:
    live, number, features = state.live, len(state.requests) + 1, plan.features
    turns = [each.observation for each in steps[-8:] if isinstance(each.operation, engine.Step)]
    earlier, last = [Outcome(), Outcome(), *turns][-2:]
    passed_over = [name for name in live if _is_passed_over(name, earlier.progress, last.progress)]
    finished = [each.request for each in last.outputs if each.finished]
    forgets = sorted(features & {"resets", "changes_weights"}) if number > 1 else []
    keeps_states = any(layer.kind == "state" for layer in state.traits.layers)
    longest = state.config.max_length - 3
    tipping = [length for length in tipping_lengths(state, last.progress) if length <= longest]
    weights = {
        "send": (6, 12, 3, 1, 0)[min(len(live), 4)],
        "step": 6 * (not state.idle),
        "abort": 3 * ("aborts" in features and bool(live)),
        "forget": 2 * bool(forgets),
        "adapters": ("lora" in features) * (2 if any(state.adapters.values()) else 30),
        "clear the way": 12 * (state.traits.aborts and bool(passed_over)),
        "next turn": 4 * bool(state.requests.keys() & finished),
        "tip the pool": 12 * (state.config.priorities and bool(tipping) and len(live) < 3),
        "fan out": (3, 2, 1, 0)[min(len(live), 3)] * (2 if keeps_states else 1),
        "crowd out": 8 * ("host_tier" in features and len(live) < 2),
        "outgrow": 3 * (number == 1 and "reuses" not in features and longest < 48),
        "repeat": 6 * ("reuses" in features and not live and number < 4),
    }
    step = engine.Step(holds_copies="host_tier" in features and one_in(draw, 2))
    match pick(draw, [kind for kind, weight in weights.items() for _ in range(weight)]):
        case "send":
            sends = [
                send(draw, plan, state, last.progress, number + n, crowds=bool(live or n))
                for n in range(pick(draw, (1, 1, 2)))
            ]
            return (*sends, step)
        case "abort":
            return Abort(pick(draw, live)), step
        case "forget":
            return (*_forget(draw, state, pick(draw, forgets), number), step)
        case "adapters":
            return _change_adapters(draw, state, number)
        case "next turn":
            return _again(state, pick(draw, sorted(state.requests.keys() & finished)), number), step
        case "clear the way":
            # What a request left in the caches is soon evicted, unless the others go at once.
            victim = pick(draw, passed_over)
            aborts = [Abort(name) for name in live if name != victim]
            if one_in(draw, 2):
                return (*aborts, STEP, STEP)
            return (*aborts, Abort(victim), _again(state, victim, number), STEP)
        case "tip the pool":  # The most urgent request yet, whose first token finds it empty.
            prompt = Prompt((WORD + 3 + number % 100,) * pick(draw, tipping))
            return Send(f"r{number}", prompt, 3), step, step
        case "fan out":
            return (*_fan_out(draw, plan, state, number, step), step)
        case "crowd out":
            return _crowd_out(draw, plan, state, number, step)
        case "outgrow":
            return _outgrow(draw, plan, state, number, step)
        case "repeat":
            return _repeat(draw, plan, state, number)
    return (step,)


def probes(state: State, _steps: Sequence[Step]) -> Iterator[Operations]:
    """Only a token shows what is in a cache. So finish, and then hit what the last two left."""
    operations: Operations = UNTIL_IDLE
    for number, name in enumerate(reversed([*state.requests][-2:]), len(state.requests) + 1):
        operations += (_again(state, name, number), *UNTIL_IDLE)
    yield operations


def _is_passed_over(name: str, before: Mapping[str, int], after: Mapping[str, int]) -> bool:
    return before.get(name, 0) > after.get(name, 0)


def _again(state: State, request: str, number: int) -> Send:
    """A request that hits all that another has left, before anything else can evict it."""
    return Send(f"r{number}", transcript(state, state.requests[request]))


def _short(draw: DrawFn, plan: Plan, state: State, number: int) -> Send:
    """A new prompt that ends near a block's end, with an answer that may cross it."""
    size, longest = state.config.block_size, state.config.max_length - 1
    length = aiming.near_boundary(draw, (size,), pick(draw, (longest // 2, longest)) or 1)
    prompt = fresh(draw, plan, state, length)
    return Send(f"r{number}", prompt, min(pick(draw, (1, 2, 4)), longest + 1 - len(prompt.tokens)))


def _branch(draw: DrawFn, state: State, number: int, prompt: Prompt) -> Send:
    """A prompt or its start, which then goes its own way or does not."""
    size, known = state.config.block_size, len(prompt.tokens)
    shared = pick(
        draw, (known, known, max(1, known - 1), aiming.near_boundary(draw, (size,), known))
    )
    tail = (WORD + 3 + number % 100,) * pick(draw, (0, 0, 1, 1, 2, size, size + 1))
    text = cut(followed_by(cut(prompt, shared), tail), state.config.max_length - 1)
    return Send(f"r{number}", text, min(2, state.config.max_length - len(text.tokens)))


def _outgrow(draw: DrawFn, plan: Plan, state: State, number: int, step: engine.Step) -> Operations:
    """Short prompts that all start, and whose answers then need more than the pool has."""
    pool = state.config.max_length
    total = max(2, pick(draw, (pool * 3 // 4, pool - 1)))
    prompts = [fresh(draw, plan, state, max(1, total // pick(draw, (4, 8)))) for _ in range(3)]
    sends = [
        Send(f"r{number + n}", prompt, max(1, total - len(prompt.tokens)))
        for n, prompt in enumerate(prompts)
    ]
    return (*sends, *[step] * (pool // 3))


def _fan_out(draw: DrawFn, plan: Plan, state: State, number: int, step: engine.Step) -> Operations:
    """Several requests that share a start, sent together or while the first is part way."""
    first = _short(draw, plan, state, number)
    others = (_branch(draw, state, number + n, first.prompt) for n in pick(draw, ((1,), (1, 2))))
    return (first, *[step] * pick(draw, (0, 1, 1, 2, 3)), *others)


def _crowd_out(
    draw: DrawFn, plan: Plan, state: State, number: int, step: engine.Step
) -> Operations:
    """A request runs, another takes all its blocks while they may still be on their way to the
    host, and a third wants them back. That one may leave while they are being loaded."""
    first, config = _short(draw, plan, state, number), state.config
    filler = Send(f"r{number + 1}", Prompt((WORD + 3 + number % 100,) * (config.max_length - 1)))
    loader = _branch(draw, state, number + 2, first.prompt)
    chunks = -(-config.max_length // (config.max_chunk or config.token_budget))
    steps = [step] * pick(draw, (chunks // 2 + 1, chunks + 2))
    leaves = (Abort(loader.request),) if "aborts" in plan.features and one_in(draw, 2) else ()
    return (first, *steps, filler, *steps, *[STEP] * pick(draw, (0, 3)), loader, step, *leaves)


def _forget(draw: DrawFn, state: State, how: str, number: int) -> Operations:
    preempts = state.traits.reset_preempts and not one_in(draw, 3)
    forget = Reset(preempts) if how == "resets" else ChangeWeights(state.versions[-1] + 1, preempts)
    drain = () if preempts or one_in(draw, 3) else UNTIL_IDLE
    again = () if one_in(draw, 3) else (_again(state, [*state.requests][-1], number),)
    return (*drain, forget, *again)


def _change_adapters(draw: DrawFn, state: State, number: int) -> Operations:
    """Load one more, or give the name of one to other weights and send its last prompt again."""
    loaded = {lora.name: lora for lora, is_loaded in state.adapters.items() if is_loaded}
    name, count = pick(draw, NAMES), len(state.adapters)
    if name not in loaded:
        names = [each for each in NAMES if each not in loaded][: pick(draw, (1, 2, 3))]
        return tuple(LoadAdapter(_lora(each, n)) for n, each in enumerate(names, count + 1))
    old, new = loaded[name], _lora(name, count + 1)
    users = [each.send.prompt for each in state.requests.values() if each.send.prompt.lora == old]
    again = [Send(f"r{number}", Prompt(p.tokens, p.salt, new, p.media)) for p in users[-1:]]
    return (*UNTIL_IDLE, UnloadAdapter(old), LoadAdapter(new), *again, STEP)


def _lora(name: str, number: int) -> Lora:
    return Lora(name, number, f"weights-{number}")


def _repeat(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    longest = max(1, state.config.max_length // 2 - 1)
    prompt = fresh(draw, plan, state, max(1, longest - pick(draw, (0, 0, 1, 2))))
    sends = (Send(f"r{number + n}", prompt) for n in range(3))
    return (*UNTIL_IDLE, *(each for one in sends for each in (one, *UNTIL_IDLE)))
