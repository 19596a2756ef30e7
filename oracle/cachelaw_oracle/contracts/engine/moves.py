"""Requests while others are part of the way through, and an operator's calls at any moment."""

from collections.abc import Iterator, Mapping, Sequence

from hypothesis.strategies import DrawFn, composite

from cachelaw_oracle.contracts.engine.requests import NAMES, fresh, send, transcript
from cachelaw_oracle.core.history import Step
from cachelaw_oracle.search.generator import Operations, Plan, one_in, pick
from cachelaw_spec import engine
from cachelaw_spec.engine import (
    Abort,
    ChangeWeights,
    LoadAdapter,
    Lora,
    Outcome,
    Reset,
    Send,
    UnloadAdapter,
)
from cachelaw_spec.engine.state import State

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
    weights = {
        "send": (6, 12, 3, 1, 0)[min(len(live), 4)],
        "step": 6 * (not state.idle),
        "abort": 3 * ("aborts" in features and bool(live)),
        "forget": 2 * bool(forgets),
        "adapters": ("lora" in features) * (2 if any(state.adapters.values()) else 30),
        "clear the way": 12 * (state.traits.aborts and bool(passed_over)),
        "next turn": 4 * bool(state.requests.keys() & finished),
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
    again = [Send(f"r{number}", engine.Prompt(p.tokens, p.salt, new, p.media)) for p in users[-1:]]
    return (*UNTIL_IDLE, UnloadAdapter(old), LoadAdapter(new), *again, STEP)


def _lora(name: str, number: int) -> Lora:
    return Lora(name, number, f"weights-{number}")


def _repeat(draw: DrawFn, plan: Plan, state: State, number: int) -> Operations:
    longest = max(1, state.config.max_length // 2 - 1)
    prompt = fresh(draw, plan, state, max(1, longest - pick(draw, (0, 0, 1, 2))))
    sends = (Send(f"r{number + n}", prompt) for n in range(3))
    return (*UNTIL_IDLE, *(each for one in sends for each in (one, *UNTIL_IDLE)))
