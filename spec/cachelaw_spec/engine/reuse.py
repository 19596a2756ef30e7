"""An engine tells its clients how many tokens of a prompt were a hit, and bills them by it.

A hit on the right numbers can still be wrong. A tenant who sets a salt must share with no other,
or the time to the first token tells one what another has asked. And after a reset nothing may be
left to hit. Neither changes a token, so both are judged by that count.
"""

from cachelaw_spec.contract import Evidence, Law, Violation
from cachelaw_spec.copying import replace
from cachelaw_spec.engine.operations import Operation, Output, Send, Step
from cachelaw_spec.engine.state import Request, State
from cachelaw_spec.frozen import FrozenMap
from cachelaw_spec.kv import Prompt, describe, differences, exact, followed_by, prefix_of

HIT_IS_EARNED = Law(
    "engine.hit-is-earned",
    "safety",
    "Cached tokens were sent or sampled since the last reset, with the same identity and salt.",
    premise="a client is told of a hit",
    needs="cached_tokens",
    harm="wrong-data",
)


def reset(state: State) -> State:
    """A new era begins, and the requests that have not ended live on into it."""
    era = state.era + 1
    requests = {
        name: each if each.ended else replace(each, last_era=era)
        for name, each in state.requests.items()
    }
    return replace(state, era=era, requests=FrozenMap(requests))


def check_hit(state: State, output: Output) -> Evidence:
    """The hit may have happened in any era of the request, and on any other that lived then."""
    request, count = state.requests[output.request], output.cached_tokens
    if not count:
        return
    yield HIT_IS_EARNED
    if not 0 < count <= len(request.send.prompt.tokens):
        expected = f"at most the {len(request.send.prompt.tokens)} tokens of its prompt"
        yield Violation(HIT_IS_EARNED, "no such tokens", expected, f"{count} cached tokens")
        return
    hit = prefix_of(request.send.prompt, count)
    others = [x for x in state.requests.values() if x is not request or len(x.answers) > 1]
    obstacles = [
        differences(prefix, hit) | ({"era"} if other.last_era < request.first_era else set())
        for other in others
        for prefix in _prefixes(state, other, count)
        if prefix.tokens == hit.tokens
    ]
    if all(obstacles):
        nearest = min(obstacles, key=lambda parts: (len(parts), sorted(parts)), default=None)
        expected = f"a request since the last reset with {describe(hit)}"
        observed = f"there is none, but {output.request} has {count} cached tokens"
        yield Violation(HIT_IS_EARNED, _cause(nearest), expected, observed, nearest or frozenset())


def _prefixes(state: State, request: Request, length: int) -> list[Prompt]:
    """What a request may have computed, counting tokens that never reached its client."""
    prefixes = []
    for answer in request.answers:
        text = followed_by(request.send.prompt, answer.tokens)
        missing = min(length - len(text.tokens), request.send.max_tokens - len(answer.tokens))
        for weights in state.versions if missing > 0 else ():
            more = exact.answer(state.traits.layers, text, missing, weights)
            prefixes.append(followed_by(text, more))
        prefixes.append(prefix_of(text, length))
    return prefixes


def _cause(obstacles: frozenset[str] | None) -> str:
    if obstacles is None:
        return "nobody sent those tokens"
    parts = sorted(obstacles - {"era"})
    return f"differs in {', '.join(parts)}" if parts else "from before a reset"


REPEAT_IS_REUSED = Law(
    "engine.repeat-is-reused",
    "progress",
    "A prompt that an idle engine has just served alone is a hit, but for its last two blocks.",
    premise="an idle engine gets the same prompt again, and its pool holds that twice over",
    needs="reuses",
    harm="waste",
)


def follow(state: State, operation: Operation) -> State:
    """Before an operation: is the engine still serving one prompt at a time, undisturbed?"""
    if isinstance(operation, Step):
        return state
    if isinstance(operation, Send) and state.idle and _leaves_room(state, operation):
        return replace(state, served_alone=(*state.served_alone[-2:], operation.prompt))
    return replace(state, served_alone=())


def _leaves_room(state: State, send: Send) -> bool:
    length = len(send.prompt.tokens) + send.max_tokens
    return send.answers == 1 and 2 * length <= state.config.max_length


def check_repeat(state: State, output: Output) -> Evidence:
    """A state cannot be cut back, so such a model may learn only from a repeat where to keep it.

    It can keep none inside an item that has to be computed whole.
    """
    if not state.traits.reuses or output.cached_tokens is None:
        return
    prompt = state.requests[output.request].send.prompt
    keeps_states = any(layer.kind == "state" for layer in state.traits.layers)
    times, owed = 3 if keeps_states else 2, len(prompt.tokens) - 2 * state.config.block_size
    ends_in_an_item = any(item.offset + item.length > owed for item in prompt.media)
    if keeps_states and state.config.whole_items and ends_in_an_item:
        return
    if owed > 0 and state.served_alone[-times:] == (prompt,) * times:
        yield REPEAT_IS_REUSED
        if output.cached_tokens < owed:
            cause = "a short hit" if output.cached_tokens else "no hit"
            expected = f"at least {owed} cached tokens for {output.request}"
            yield Violation(REPEAT_IS_REUSED, cause, expected, str(output.cached_tokens))
